# HFMSE ablation: the backbone hears the input only through the harmonic features.
extends: hfmse
model:
  noisy_mel: false
  # They are the only condition at inference. If they were kept, guidance's two branches would be the same.
  guidance: {drop_harmonic: true}
