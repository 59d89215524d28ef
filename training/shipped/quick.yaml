# A model for half an hour of two CPU cores, and one solver step. It needs a remixable dataset.
data:
  remix: true  # No mixture comes twice.
  crop_seconds: 2  # A step hears many speakers for little work.
  mix:
    snr_db: [-5, 25]
    target: early  # A gain cannot remove the room's first 50 ms, and would damage the speech in trying.
    noises: [1, 2]  # A small corpus has few kinds of noise. Babble, wind and coloured noise add more.
    speed: [0.85, 1.15]  # It has few voices too.
    babble_probability: 0.12  # It needs a second speaker in the training split.
    clean_probability: 0.03  # The model learns to leave clean speech alone.
    noise_only_probability: 0.03  # It learns to turn down a recording with no speech.
    distortions: {wind: {probability: 0.05}}
model:
  mel: {n_fft: 640, hop: 160, bands: 96, keep_ends: true}
  backbone: null
  band_split: {layers: 4}
  head: residual
  semantic: null
  speaker: null
  listener: {}  # In short runs, two of Whisper's layers helped more than one, three or all four.
losses: {flow: 0.1, waveform: 1, disturbance: 3}
trainer:
  steps: 12000
  batch_seconds: 16
  optimizer: muon  # It learns more in a step than AdamW does.
  learning_rate: 5.0e-3
  warmup_steps: 50
  weight_decay: 0.05
  betas: [0.9, 0.98]
  clip_norm: 3
  cpu_bfloat16: true  # A step takes a quarter less time, on a CPU that has it.
  loader_workers: 1
  log_every: 100
  save_every: 2000
  validation_batches: 20
augmentation:
  equalise_db: 4  # A small corpus has few microphones.
  equalise_noise_db: 10
  coloured_probability: 0.35
  rumble_probability: 0.4  # Buildings, traffic and wiring are loud under 100 Hz, and sound effects are not.
  silence_probability: 0.1  # Files are padded, and microphones are muted.
# Without the limit, pauses are quieter, but recognisers make a few more errors.
sampling: {steps: 1, temperature: 0, max_attenuation_db: 30}
