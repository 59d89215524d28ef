# Ablation B2: the speaker branch alone, with InfoNCE.
extends: ss-fmse
model: {semantic: null}
