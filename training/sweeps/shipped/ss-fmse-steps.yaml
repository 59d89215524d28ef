# The quality columns of the SS-FMSE paper's Table 8. benchmarks/model_cost.py has the others.
systems: {D: ss-fmse}
grid: {sampling.steps: [4, 8, 16, 32]}
seeds: [0, 1, 2, 3, 4]
scoring: {metrics: [dnsmos_ovrl, wer, secs]}
