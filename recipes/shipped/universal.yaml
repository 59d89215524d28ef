# Universal enhancement, after the URGENT challenge: rooms, up to three noises and every distortion, on wider ranges.
# Its speech is VCTK and LibriTTS at 24 kHz, and it has no embeddings. The download is up to 129 GB.
#   noisemill download universal --to corpora
#   noisemill build universal --set root=corpora --out data/universal
# With `--set sample_rate=48000`, VCTK and DNS5's noise keep their whole band.
sample_rate: 24000
sources:
  - {name: vctk, role: speech, corpus: vctk}
  - {name: libritts, role: speech, corpus: libritts, subsets: [train-clean-100, train-clean-360]}
  - {name: wham, role: noise, corpus: wham, subsets: [tr, cv, tt]}
  - {name: dns5-noise, role: noise, corpus: dns5}
  - {name: hiss, role: noise, corpus: coloured, count: 200}
  - {name: slr26, role: rir, corpus: slr26}
  - {name: slr28, role: rir, corpus: slr28, subsets: [real]}  # Its simulated rooms are SLR26 again.
splits:
  fractions: {train: 0.96, valid: 0.02, test: 0.02}
  mix:
    train: {speed: [0.9, 1.1], babble_probability: 0.05, clean_probability: 0.02, noise_only_probability: 0.01}
mix:
  snr_db: [-5, 20]
  snr_over: active_speech
  reverb_probability: 0.5
  target: early
  noises: {choices: [1, 1, 2, 3]}
  distortions:
    at_most: 3
    wind: {probability: 0.05}
    equalisation: {probability: 0.3}
    clipping: {probability: 0.3, lower_quantile: [0, 0.15], upper_quantile: [0.85, 1]}
    band_limit: {probability: 0.3, bandwidth_hz: [2000, 22050]}
    codec: {probability: 0.3, formats: [mp3, vorbis, opus, gsm, mulaw]}
    packet_loss: {probability: 0.3, rate: [0.02, 0.3], packet_ms: {choices: [10, 20, 20, 40]}}
embeddings: {semantic: null, speaker: null}
