"""A limit on how far enhancement turns any sound down: a share of the input is kept."""

from torch import Tensor

from .vocoders import MelGain, Vocoder


def input_share(max_attenuation_db: float | None) -> float:
    """a in (1 - a) * enhanced + a * input."""
    return 0.0 if max_attenuation_db is None else 10 ** (-max_attenuation_db / 20)


def vocode_within_limit(vocoder: Vocoder, generated: Tensor, noisy: Tensor, share: float, peak: float = 0) -> Tensor:
    """As calling `vocoder`, with that `share` of the input kept.

    Only a filter keeps the input's phase. Any other vocoder's audio would partly cancel the input, and so turn
    speech down. It is given the mix of the two mels instead, and makes the remaining noise itself.
    """
    if not share:
        return vocoder(generated, noisy, peak)
    if isinstance(vocoder, MelGain):
        return vocoder(generated, noisy, peak).lerp(noisy, share)
    mel = vocoder.mel
    mixed = mel.to_magnitude(generated).lerp(mel.band_magnitudes(mel.stft(noisy)), share)
    return vocoder(mel.of_magnitude(mixed), noisy, peak)
