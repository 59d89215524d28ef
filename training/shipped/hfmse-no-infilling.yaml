# HFMSE ablation: no clean context, and the loss on every frame.
extends: hfmse
model: {infilling: null}
