# Personalised enhancement, after the fifth DNS Challenge: keep one enrolled voice, among noise and another talker.
# It is DNS5's speech and noise at 48 kHz, with enrolments, and is remixable. The download is up to 223 GB.
#   noisemill download personal --to corpora
#   noisemill build personal --set root=corpora --out data/personal
sample_rate: 48000
sources:
  - {name: dns5-speech, role: speech, corpus: dns5, subsets: [read_speech, vctk]}
  - {name: dns5-noise, role: noise, corpus: dns5}
  - {name: slr26, role: rir, corpus: slr26}  # Each room has many positions.
  - {name: slr28, role: rir, corpus: slr28, subsets: [real]}  # Its simulated rooms are SLR26 again.
splits:
  fractions: {train: 0.96, valid: 0.02, test: 0.02}
mix:
  snr_db: [-5, 20]
  snr_over: active_speech
  reverb_probability: 0.5
  target: early
  talker_probability: 0.5
  talker_db: [-5, 20]
  absent_probability: 0.1
groups: {positives: 0, negatives: 0, enrolment_seconds: 10}
embeddings: {semantic: null}
shards: {remixable: true}
