# SS-FMSE at the paper's sizes. It runs at 16 kHz, and needs semantic and speaker embeddings.
model:
  mel: {sample_rate: 16000, n_fft: 1024, hop: 256, bands: 100}
  backbone: {layers: 16, width: 1024, heads: 16, feed_forward: 2048, dropout: 0.1}
  semantic: {width: 512}
  speaker: {width: 256, infonce_weight: 0.1, temperature: 0.1}
trainer:
  epochs: 20
  batch_seconds: 32.768  # 2,048 frames
  learning_rate: 7.5e-5
  warmup_steps: 40000
sampling: {steps: 32}
