"""How far sound is turned down: at most by a limit, and above the model's band as its highest bands are."""

from torch import Tensor

from .mel import Mel
from .vocoders import MelGain, Vocoder

# The bands that the top band follows, as shares of half the rate. Above them, the resampler has turned the input down.
GUIDE_BAND = 0.625, 0.92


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


def top_band_gains(mel: Mel, generated: Tensor, noisy: Tensor, share: float, width: float) -> Tensor:
    """(batch, frames): the gains of what the model cannot hear, in a recording that fills this `width` of its band.

    They come from the mels, and so suit any vocoder: in a band of its own, the input's phase has nothing to cancel.
    The bands are summed before they are compared, so that a sampled mel's detail does not become random gain.
    """
    low, high = (round(edge * width * (len(mel.filters) - 1)) for edge in GUIDE_BAND)
    weights = mel.filters[low : high + 1].sum(dim=0)
    after, before = (
        bands.square() @ weights for bands in (mel.to_magnitude(generated), mel.band_magnitudes(mel.stft(noisy)))
    )
    return share + (1 - share) * (after / before.clamp_min(1e-30)).sqrt().clamp_max(1)
