"""Losses on what is heard: the waveform that `mel-gain` makes of an estimate, against the target.

There is no loss on the words. One through the listener doubles a step's cost, and did not clearly lower word errors.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from .disturbance import disturbances
from .mel import Mel
from .vocoders import band_gains

WAVEFORM_LOSSES = ("waveform", "disturbance")
# Magnitudes are raised to this, which is near how loudness grows.
COMPRESSION = 0.3
MAGNITUDE_WEIGHT, COMPLEX_WEIGHT, DECIBEL_WEIGHT = 70, 30, 0.1
POWER_FLOOR = 1e-8
# An error this far below the input (30 dB) is good enough. Clean and silent targets would otherwise have no least loss.
ERROR_FLOOR = 1e-3


def waveform_losses(
    names: Collection[str], mel: Mel, noisy: Tensor, clean: Tensor, frames: Tensor, estimate: Tensor
) -> dict[str, Tensor]:
    """Those `names`, for each clip. `noisy` and `clean` are spectra, (batch, frames, bins), and `estimate` is a mel."""
    count, config = noisy.shape[1], mel.config
    filtered = noisy * mel.bands_to_bins(band_gains(mel, noisy, estimate))
    stride = config.n_fft // (2 * config.hop)  # Frames that overlap by half hold every sample.
    noisy, clean = noisy[:, ::stride], clean[:, ::stride]
    enhanced = mel.stft(mel.istft(filtered, count * config.hop), stride=stride)[:, : clean.shape[1]]
    # The last frames overlap the padding, which depends on a clip's batch mates.
    is_scored = torch.arange(0, count, stride, device=frames.device) <= frames[:, None] - config.reach_frames

    def mean(values: Tensor) -> Tensor:
        return (values.mean(dim=2) * is_scored).sum(dim=1) / is_scored.sum(dim=1).clamp_min(1)

    enhanced_power, clean_power, noisy_power = (
        _product(spectrum, spectrum) + POWER_FLOOR for spectrum in (enhanced, clean, noisy)
    )
    enhanced_size, clean_size = ((power.log() * (COMPRESSION / 2)).exp() for power in (enhanced_power, clean_power))
    product = _product(enhanced, clean) + POWER_FLOOR
    magnitude_error = mean((enhanced_size - clean_size).square())
    # The law of cosines gives the distance between the compressed values, without forming them.
    phase_error = 2 * mean(enhanced_size * clean_size * (1 - product * (enhanced_power * clean_power).rsqrt()))
    error_share = mean(enhanced_power + clean_power - 2 * product) / mean(noisy_power).clamp_min(POWER_FLOOR)
    error_db = 10 * torch.log10(1 + error_share / ERROR_FLOOR)
    complex_error = magnitude_error + phase_error
    distance = MAGNITUDE_WEIGHT * magnitude_error + COMPLEX_WEIGHT * complex_error
    losses = {"waveform": distance + DECIBEL_WEIGHT * error_db}
    if "disturbance" in names:
        losses["disturbance"] = disturbances(enhanced_power, clean_power, noisy_power, is_scored, config)
    return {name: losses[name] for name in names}


def _product(first: Tensor, second: Tensor) -> Tensor:
    """The real part of one times the other's conjugate."""
    real, imaginary = (torch.view_as_real(first) * torch.view_as_real(second)).unbind(-1)
    return real + imaginary
