# Six weights of SS-FMSE's InfoNCE loss, as in its paper's Table 7, in 30 runs. It needs the `ecapa` extra.
systems: {D: ss-fmse}
grid: {model.speaker.infonce_weight: [0.01, 0.05, 0.1, 0.2, 0.5, 0.9]}
seeds: [0, 1, 2, 3, 4]
scoring: {metrics: [dnsmos_ovrl, wer, secs]}
