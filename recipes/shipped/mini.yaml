# Real corpora in about 1 GB, with the light encoders: 5 hours of speech, six noises and 600 simulated rooms.
#   noisemill download mini --to corpora
#   noisemill build mini --set root=corpora --out data/mini
sources:
  - {name: librispeech, role: speech, corpus: librispeech, subsets: [dev-clean]}
  # None of these is in VoiceBank's test set, so a model trained here can be scored on it.
  - {name: demand, role: noise, corpus: demand, subsets: [DKITCHEN, NPARK, NRIVER, OHALLWAY, OMEETING, PRESTO]}
  - {name: slr26, role: rir, corpus: slr26}
embeddings:
  semantic: {encoder: whisper}
  speaker: {encoder: whisper-stats}
