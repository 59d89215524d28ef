# The method of `quick` at full size, for a GPU and a large remixable dataset. It has not been trained at this size.
extends: quick
data: {crop_seconds: 4}
model:
  band_split: {layers: 12, width: 256, group_bands: 4, group_frames: 2}
  listener: {model: openai/whisper-small, model_width: 768, layers: 6, width: 256}
trainer:
  steps: 200000
  batch_seconds: 64
  learning_rate: 1.0e-3
  warmup_steps: 2000
  loader_workers: 8
  save_every: 5000
  validation_batches: 100
