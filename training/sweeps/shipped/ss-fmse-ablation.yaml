# What each branch of SS-FMSE adds, as in its paper's Table 6, in 25 runs. It needs the `ecapa` extra.
systems: {A: ss-fmse-a, B1: ss-fmse-b1, B2: ss-fmse-b2, C: ss-fmse-c, D: ss-fmse}
seeds: [0, 1, 2, 3, 4]
scoring: {metrics: [dnsmos_sig, dnsmos_bak, dnsmos_ovrl, stoi, pesq, wer, secs]}
