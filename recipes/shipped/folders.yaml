# Your own audio in the folders `speech`, `noise` and `rir` under `root`, with the light encoders.
#   noisemill build folders --set root=/path/to/audio --out data/v1
sources:
  - {name: speech, role: speech, corpus: folder, path: speech}
  - {name: noise, role: noise, corpus: folder, path: noise}
  - {name: rir, role: rir, corpus: folder, path: rir}
embeddings:
  semantic: {encoder: whisper}
  speaker: {encoder: whisper-stats}
