# Ablation A: flow matching alone, with neither branch.
extends: ss-fmse
model: {semantic: null, speaker: null}
