# HFMSE's corpus: 2,000 hours at 24 kHz, tested on DNS 2020. Common Voice and that test set are fetched by hand,
# and the rest is up to 304 GB.
#   noisemill download hfmse --to corpora
#   noisemill build hfmse --set root=corpora --out data/hfmse
sample_rate: 24000
sources:
  # The paper gives no proportions. These take about all of the first three, and Common Voice makes up the rest.
  - {name: vctk, role: speech, corpus: vctk}
  # Both are read from LibriVox under unrelated ids, so neither can give speakers that are provably held out.
  - name: libritts
    role: speech
    corpus: libritts
    subsets: [train-clean-100, train-clean-360, train-other-500]
    hours: {train: 550}
  - {name: dns5-speech, role: speech, corpus: dns5, subsets: [read_speech], hours: {train: 240}}  # Of about 250.
  # The English `train` of release 11.0 has about 1,360 hours.
  - {name: common-voice, role: speech, corpus: common-voice, subsets: [train], hours: {train: 1200, valid: 2}}
  - {name: wham, role: noise, corpus: wham, subsets: [tr, cv, tt]}  # At 16 kHz, as the RIRs are. `high_res` is wider.
  - {name: dns5-noise, role: noise, corpus: dns5}
  - {name: slr26, role: rir, corpus: slr26}
  - {name: slr28, role: rir, corpus: slr28, subsets: [real]}  # Its simulated rooms are SLR26 again.
  - {name: dns2020, role: pairs, corpus: dns2020, subsets: [no_reverb, with_reverb, real_recordings]}
splits:
  fractions: {train: 0.97, valid: 0.03}
  hours: {train: 2000, valid: 3}
mix:
  snr_db: [-5, 20]
  reverb_probability: 0.4
embeddings: {semantic: null, speaker: null}  # HFMSE uses neither.
