# HFMSE and its four ablations, in 5 runs. It needs a dataset of the `hfmse` recipe, and the `ecapa` extra.
systems:
  HFMSE: hfmse
  No noisy mel: hfmse-no-noisy-mel
  No harmonic encoder: hfmse-no-harmonic
  No gate: hfmse-no-gate
  No infilling: hfmse-no-infilling
scoring: {metrics: [dnsmos_sig, dnsmos_bak, dnsmos_ovrl, secs]}
