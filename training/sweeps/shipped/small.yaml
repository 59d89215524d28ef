# Small versions of SS-FMSE, its ablations, HFMSE and `combined`, in 12 runs for a CPU.
# It needs a 16 kHz and a 24 kHz dataset with the light encoders.
systems:
  A: {config: ss-fmse-small, set: {model.semantic: null, model.speaker: null}}
  B2: {config: ss-fmse-small, set: {model.semantic: null}}
  C: {config: ss-fmse-small, set: {model.speaker: null}}
  D: ss-fmse-small
  HFMSE: hfmse-small
  combined: combined-small
set: {trainer.steps: 1000, sampling.steps: 8}
seeds: [0, 1]
scoring:
  metrics: [dnsmos_sig, dnsmos_bak, dnsmos_ovrl, pesq, stoi, si_sdr, wer, her, secs]
  asr_model: openai/whisper-tiny
  secs_encoder: whisper-stats
