# SS-FMSE for a CPU and a small corpus.
model:
  backbone: {layers: 4, width: 160, heads: 4, feed_forward: 320, dropout: 0, position_kernel: 7}
  semantic: {width: 32}
  speaker: {width: 16}
  head: residual  # A narrow backbone need not carry x_t and the noisy mel through to its output.
trainer:
  steps: 4500
  batch_seconds: 12
  learning_rate: 2.0e-3
  warmup_steps: 50
  betas: [0.9, 0.98]
  time_exponent: 4  # Near t = 0, the clean mel must come from the input, and not from x_t.
  loader_workers: 0
  save_every: 1000
  validation_batches: 20
augmentation: {equalise_db: 4, equalise_noise_db: 10}  # A small corpus has few noises and microphones.
sampling: {steps: 32}
