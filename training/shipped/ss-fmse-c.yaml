# Ablation C: the semantic branch alone.
extends: ss-fmse
model: {speaker: null}
