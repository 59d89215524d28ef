# HFMSE for a CPU and a small corpus.
data: {crop_seconds: 1.6}  # A step hears more speakers and noises for the same work.
model:
  mel: {sample_rate: 24000, style: bigvgan}
  # With a short attention_reach, a frame depends little on where its window begins and ends.
  backbone: {layers: 4, width: 160, heads: 4, feed_forward: 320, dropout: 0, position_kernel: 7, attention_reach: 48}
  semantic: null
  speaker: null
  floor_reach: 70  # A short run would spend its steps on learning to find the noise floor.
  harmonic: {width: 4, squeeze: 1}  # At a width of 64, it would cost several times the backbone.
  infilling: {}
  guidance: {drop_probability: 0.1}  # A short run has few steps to spare for the unconditional branch.
  head: residual  # A narrow backbone need not carry x_t and the harmonic features through to its output.
trainer:
  steps: 3500
  batch_seconds: 72
  batch_samples: 6
  learning_rate: 2.0e-3
  warmup_steps: 50
  betas: [0.9, 0.98]
  time_exponent: 4  # Near t = 0, the clean mel must come from the input, and not from x_t.
  loader_workers: 0
  save_every: 1000
  validation_batches: 20
augmentation:
  equalise_db: 4  # A small corpus has few noises and microphones.
  equalise_noise_db: 10
  # Files of lower rates leave the top bands empty, and a model that never saw that removes far less of their noise.
  # And where the corpus's speech is 16 kHz, those bands hold the bare noise, a clue that real input lacks.
  lowpass_probability: 0.9
  lowpass_rates: [8000, 16000, 16000, 16000, 16000, 16000, 16000, 16000]
# A path from zero lets about 2 dB more noise through than `mean` does. A short run scores lower at a guidance of 1.
sampling: {steps: 4, solver: mean, guidance: 0.1}
