# The SS-FMSE paper's corpus (its Table 2), except that no noise or room is in two splits. It has 748 hours of
# VoiceBank+DEMAND and of DNS 2021's English and Mandarin. The download is up to 126 GB.
#   noisemill download ss-fmse --to corpora
#   noisemill build ss-fmse --set root=corpora --out data/ss-fmse
sources:
  # The 28-speaker set lasts under 10 hours, so the paper's 23.03 are drawn from both sets.
  - {name: voicebank, role: pairs, corpus: voicebank, subsets: [train-28spk, train-56spk], hours: {train: 23.03}}
  # 725.13 hours of training and 1.93 of test. The paper does not divide them by language, so training has the
  # corpus's own proportions: it holds 563 hours of English and about 185 of Mandarin.
  - name: dns-english
    role: speech
    corpus: dns2021
    subsets: [read_speech]
    hours: {train: 545, valid: 1.5, test: 0.5, test-long: 0.5}
  - name: dns-mandarin
    role: speech
    corpus: dns2021
    subsets: [mandarin_speech]
    hours: {train: 180.13, valid: 0.5, test: 0.93}
  - {name: demand, role: noise, corpus: demand}
  - {name: wham, role: noise, corpus: wham, subsets: [tr, cv, tt]}
  - {name: slr26, role: rir, corpus: slr26}
  - {name: slr28, role: rir, corpus: slr28, subsets: [real]}  # Its simulated rooms are SLR26 again.
  - {name: voicebank-test, role: pairs, corpus: voicebank, subsets: [test]}
  # The paper does not say which clips make its 1.5 hours, so both Interspeech sets are built whole.
  - {name: dns-test, role: pairs, corpus: dns2021, subsets: [dev_testset, blind_testset]}
splits:
  # `test` and `test-long` are the supplementary test set, which we divide so.
  fractions: {train: 0.92, valid: 0.02, test: 0.04, test-long: 0.02}
  disjoint: [speaker, noise, room]
  mix:
    train: {copies: 2}  # The speech lasts about 748 hours. Second mixtures, about 5%, make up for what is held out.
    test: {snr_db: {choices: [-5, 0, 5, 10, 15, 20]}}
    # DNS's English files last 31 s. None of its Mandarin is that long.
    test-long: {snr_db: {choices: [-5, 0, 5, 10, 15, 20]}, min_seconds: 30.5, max_seconds: 40}
mix:
  snr_db: [-5, 20]
