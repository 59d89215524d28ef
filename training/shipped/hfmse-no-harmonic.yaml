# HFMSE ablation: no harmonic encoder.
extends: hfmse
model: {harmonic: null}
