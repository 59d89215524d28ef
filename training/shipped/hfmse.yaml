# HFMSE at the paper's sizes. It runs at 24 kHz, and needs no embeddings.
model:
  mel: {sample_rate: 24000, n_fft: 1024, hop: 256, bands: 100, style: bigvgan}
  backbone: {layers: 22, width: 1024, heads: 16, feed_forward: 2048, dropout: 0.1}
  semantic: null
  speaker: null
  harmonic: {width: 64, pitch_hz: [60, 420], gate: true, squeeze: 16}
  infilling: {span: [0.7, 1.0], drop_probability: 0.5}
  guidance: {drop_probability: 0.2, drop_harmonic: false}
trainer:
  epochs: 50
  batch_seconds: 54.614  # 5,120 frames
  batch_samples: 32
  learning_rate: 7.5e-5
  warmup_steps: 20000
  clip_norm: 1.0
sampling: {steps: 32, guidance: 1.0, vocoder: bigvgan}
