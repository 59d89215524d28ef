"""From a generated mel back to a waveform, without weights. Each result is sample-aligned with the input."""

from collections.abc import Callable

import torch
from torch import Tensor

from .models.mel import MAGNITUDE_FLOOR, Mel

GRIFFIN_LIM_ITERATIONS = 32
GRIFFIN_LIM_MOMENTUM = 0.9


def mel_gain(mel: Mel, generated: Tensor, noisy: Tensor) -> Tensor:
    """Filters the input by the ratio of the generated mel to its own, capped at 1."""
    spectrum = mel.stft(noisy)
    ratio = mel.to_magnitude(generated) / (spectrum.abs() @ mel.filters).clamp_min(MAGNITUDE_FLOOR)
    return mel.istft(spectrum * mel.bands_to_bins(ratio.clamp_max(1)), noisy.shape[-1])


def griffin_lim(mel: Mel, generated: Tensor, noisy: Tensor) -> Tensor:
    """Takes all magnitudes from the generated mel. Its search for phases starts from the input's."""
    magnitude = (mel.to_magnitude(generated) @ torch.linalg.pinv(mel.filters)).clamp_min(0)
    guess = previous = mel.stft(noisy)
    for _ in range(GRIFFIN_LIM_ITERATIONS):
        consistent = mel.stft(mel.istft(magnitude * guess.sgn(), noisy.shape[-1]))
        guess, previous = consistent + GRIFFIN_LIM_MOMENTUM * (consistent - previous), consistent
    return mel.istft(magnitude * previous.sgn(), noisy.shape[-1])


VOCODERS: dict[str, Callable[[Mel, Tensor, Tensor], Tensor]] = {"mel-gain": mel_gain, "griffin-lim": griffin_lim}
