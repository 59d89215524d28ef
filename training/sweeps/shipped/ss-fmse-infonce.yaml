# The SS-FMSE paper's Table 7: the weight of InfoNCE.
systems: {D: ss-fmse}
grid: {model.speaker.infonce_weight: [0.01, 0.05, 0.1, 0.2, 0.5, 0.9]}
seeds: [0, 1, 2, 3, 4]
scoring: {metrics: [dnsmos_ovrl, wer, secs]}
