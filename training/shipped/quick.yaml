# A model for half an hour of two CPU cores, and one solver step. It needs a remixable dataset.
# docs/one-step.md explains it.
data:
  remix: true
  crop_seconds: 2
  mix:
    snr_db: [-5, 25]
    target: early
    noises: [1, 2]
    speed: [0.85, 1.15]
    babble_probability: 0.12
    clean_probability: 0.03
    noise_only_probability: 0.03
    distortions: {wind: {probability: 0.05}}
model:
  mel: {n_fft: 640, hop: 160, bands: 96, keep_ends: true}
  backbone: null
  band_split: {layers: 4}
  head: residual
  semantic: null
  speaker: null
  listener: {}
losses: {flow: 0.1, waveform: 1}
trainer:
  steps: 12000
  batch_seconds: 16
  optimizer: muon
  learning_rate: 5.0e-3
  warmup_steps: 50
  weight_decay: 0.05
  betas: [0.9, 0.98]
  clip_norm: 3
  cpu_bfloat16: true
  loader_workers: 1
  log_every: 100
  save_every: 2000
  validation_batches: 20
augmentation:
  equalise_db: 4
  equalise_noise_db: 10
  coloured_probability: 0.35
  rumble_probability: 0.4
  silence_probability: 0.1
sampling: {steps: 1, temperature: 0, max_attenuation_db: 30}
