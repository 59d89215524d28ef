# Ablation B1: the speaker branch alone, without InfoNCE.
extends: ss-fmse
model: {semantic: null, speaker: {infonce_weight: 0}}
