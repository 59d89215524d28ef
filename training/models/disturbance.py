"""How audible an error is, by the model of hearing in ITU-T P.862 (PESQ), in a form that has a gradient.

It seeks no delay, forgives no equaliser, and has bands of half a Bark. So it is not a PESQ score.
The numbers that have no name here are P.862's too.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .mel import MelConfig

BANDS_PER_BARK, BANDS = 2, range(2, 43)  # From 100 Hz to 8 kHz.
# Powers are in P.862's units, in which 1 is about the threshold of hearing.
SPEECH_POWER, SPEECH_HZ = 1e9, (350, 3250)
LEAST_SPEECH_SHARE = 0.01  # Of the input's power. A silent target has no level of its own.
MASKED_SHARE, MOST_DISTURBANCE = 0.25, 45
ANY_WEIGHT, ADDED_WEIGHT = 0.1, 0.0309
SYLLABLE_FRAMES = 15  # Of 20 ms each, in `quick`.


def disturbances(enhanced: Tensor, clean: Tensor, noisy: Tensor, is_scored: Tensor, mel: MelConfig) -> Tensor:
    """One for each clip. The first three are powers, (batch, frames, bins), of frames that overlap by half."""

    def mean(values: Tensor) -> Tensor:
        return (values * is_scored).sum(dim=1) / is_scored.sum(dim=1).clamp_min(1)

    hz = mel.bins_hz(clean.device)
    bark = 13 * torch.atan(0.00076 * hz) + 3.5 * torch.atan((hz / 7500) ** 2)  # Zwicker's.
    bands = ((BANDS_PER_BARK * bark).long()[:, None] == torch.arange(BANDS.start, BANDS.stop, device=hz.device)).float()
    centres_hz = (hz @ bands / bands.sum(dim=0).clamp_min(1)).clamp_min(100)  # A short window leaves some empty.
    speech = mean(clean @ ((hz > SPEECH_HZ[0]) & (hz < SPEECH_HZ[1])).float())
    scale = SPEECH_POWER / speech.maximum(LEAST_SPEECH_SHARE * mean(noisy.sum(dim=2))).clamp_min(1e-8)
    heard, target = (scale[:, None, None] * (power @ bands) for power in (enhanced, clean))
    # A frame that is only too loud or too quiet is forgiven. The other losses keep the level.
    total = target.sum(dim=2)
    heard = heard * ((total + 5e3) / (heard.sum(dim=2) + 5e3)).clamp(3e-4, 5)[..., None]

    first, second = _loudness(heard, centres_hz), _loudness(target, centres_hz)
    error = ((first - second).abs() - MASKED_SHARE * first.minimum(second)).clamp_min(0) / BANDS_PER_BARK
    excess = ((heard + 50) / (target + 50)) ** 1.2  # A sound that is added annoys more than one that is lost.
    any_error = (len(BANDS) / BANDS_PER_BARK * error.square().sum(dim=2) + 1e-8).sqrt()
    added = (error * excess.clamp_max(12) * (excess > 3)).sum(dim=2)

    def over_time(by_frame: Tensor) -> Tensor:
        """The worst frames of a syllable count the most, and so do those in pauses."""
        by_frame = (by_frame / ((total + 1e5) / 1e7) ** 0.04).clamp_max(MOST_DISTURBANCE) * is_scored
        syllables = F.avg_pool1d(by_frame**6, SYLLABLE_FRAMES, 1, SYLLABLE_FRAMES // 2)
        return (mean((syllables + 1e-8) ** (1 / 3)) + 1e-8).sqrt()

    return ANY_WEIGHT * over_time(any_error) + ADDED_WEIGHT * over_time(added)


def _loudness(power: Tensor, hz: Tensor) -> Tensor:
    """By Zwicker's law, above Terhardt's threshold of hearing."""
    khz = hz / 1000
    threshold = 10 ** ((3.64 * khz**-0.8 - 6.5 * torch.exp(-0.6 * (khz - 3.3) ** 2) + 1e-3 * khz**4) / 10)
    return 0.1866 * (2 * threshold) ** 0.23 * ((0.5 + 0.5 * power / threshold) ** 0.23 - 1).clamp_min(0)
