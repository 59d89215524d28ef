# HFMSE's ablation. Build the `hfmse` recipe, whose test splits are the DNS 2020 test sets.
systems:
  HFMSE: hfmse
  No noisy mel: hfmse-no-noisy-mel
  No harmonic encoder: hfmse-no-harmonic
  No gate: hfmse-no-gate
  No infilling: hfmse-no-infilling
scoring: {metrics: [dnsmos_sig, dnsmos_bak, dnsmos_ovrl, secs]}
