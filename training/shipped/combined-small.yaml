# `combined` for a CPU and a small corpus: hfmse-small with the conditioners of ss-fmse-small.
extends: hfmse-small
model:
  semantic: {width: 32}
  speaker: {width: 16}
trainer: {batch_seconds: 12}
data: {crop_seconds: null}  # Crops would need the encoders at every step.
