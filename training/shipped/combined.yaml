# Semantic, speaker and harmonic guidance at once: HFMSE with SS-FMSE's two conditioners. Neither paper has it.
extends: hfmse
model:
  semantic: {width: 512}
  speaker: {width: 256, infonce_weight: 0.1, temperature: 0.1}
