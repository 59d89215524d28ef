# SS-FMSE on BigVGAN's 24 kHz mel, since no public vocoder fits the paper's 16 kHz one.
extends: ss-fmse
model:
  mel: {sample_rate: 24000, style: bigvgan}
trainer:
  batch_seconds: 21.846  # 2,048 frames
sampling: {vocoder: bigvgan}
