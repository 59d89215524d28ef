# HFMSE ablation: the plain product of values and harmonic mask, without the gate.
extends: hfmse
model:
  harmonic: {gate: false}
