# SS-FMSE's quality at 4 to 32 solver steps, as in its paper's Table 8, in 5 runs. It needs the `ecapa` extra.
systems: {D: ss-fmse}
grid: {sampling.steps: [4, 8, 16, 32]}
seeds: [0, 1, 2, 3, 4]
scoring: {metrics: [dnsmos_ovrl, wer, secs]}
