# VoiceBank+DEMAND as provided: the 28-speaker training set and the official test set. The download is 5.6 GB.
#   noisemill download voicebank --to corpora
#   noisemill build voicebank --set root=corpora --out data/voicebank
sources:
  - {name: voicebank, role: pairs, corpus: voicebank, subsets: [train-28spk, test]}
splits:
  fractions: {train: 1, valid: 0}
  # There is no official validation set. These two speakers are the usual one; their noise is that of training.
  pin: {valid: ["vctk:p226", "vctk:p287"]}
  disjoint: [speaker]
quality: null  # Published results train on every pair.
