# HFMSE for a CPU and a small corpus. docs/models.md gives the reasons for each departure from the paper.
data: {crop_seconds: 1.6}
model:
  mel: {sample_rate: 24000, style: bigvgan}
  backbone: {layers: 4, width: 160, heads: 4, feed_forward: 320, dropout: 0, position_kernel: 7, attention_reach: 48}
  semantic: null
  speaker: null
  floor_reach: 70
  harmonic: {width: 4, squeeze: 1}
  infilling: {}
  guidance: {drop_probability: 0.1}
  head: residual
trainer:
  steps: 3500
  batch_seconds: 72
  batch_samples: 6
  learning_rate: 2.0e-3
  warmup_steps: 50
  betas: [0.9, 0.98]
  time_exponent: 4
  loader_workers: 0
  save_every: 1000
  validation_batches: 20
augmentation:
  equalise_db: 4
  equalise_noise_db: 10
  lowpass_probability: 0.9
  lowpass_rates: [8000, 16000, 16000, 16000, 16000, 16000, 16000, 16000]
sampling: {steps: 4, solver: mean, guidance: 0.1}
