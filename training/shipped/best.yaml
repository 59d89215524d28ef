# The method of `quick` at full size, for a GPU and a large remixable dataset. It has not been trained at this size.
extends: quick
data: {crop_seconds: 4}
model:
  mel: {hop: 128}
  band_split: {layers: 12, width: 256, group_bands: 4, floor_reach: 100}
trainer:
  steps: 200000
  batch_seconds: 64
  learning_rate: 1.0e-3
  warmup_steps: 2000
  loader_workers: 8
  save_every: 5000
  validation_batches: 100
