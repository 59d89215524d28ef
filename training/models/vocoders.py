"""From a generated mel back to a waveform. Each result is sample-aligned with the input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from .bigvgan import load_bigvgan, synthesise
from .mel import Mel

VOCODERS = ("mel-gain", "griffin-lim", "bigvgan")
GRIFFIN_LIM_ITERATIONS = 32
GRIFFIN_LIM_MOMENTUM = 0.9
# BigVGAN was trained on audio that peaks here, and clips at 1.
BIGVGAN_PEAK = 0.95
# Speech is part of the input, so an output that peaks this far above the input nearby (12 dB) is made up.
MOST_GROWTH = 4


@dataclass(frozen=True)
class Vocoder:
    mel: Mel
    synthesise: Callable[[Mel, Tensor, Tensor], Tensor]
    # A sample depends on no frame further away. With such margins, blocks of a recording join without a seam.
    reach_frames: int
    highest_peak: float = math.inf

    def __call__(self, generated: Tensor, noisy: Tensor, peak: float = 0) -> Tensor:
        """`noisy` is (batch, samples) at the model's level, and `peak` is that of the recording that it is from."""
        gain = min(1, self.highest_peak / peak) if peak else 1
        audio = self.synthesise(self.mel, generated + math.log(gain) / self.mel.config.scale, gain * noisy)
        return keep_silence(self.mel, audio / gain, noisy)


def load_vocoder(name: str, model: str, mel: Mel) -> Vocoder:
    """On the mel's device. `model` is where the weights are, for a vocoder that has some."""
    frames = mel.config.reach_frames
    silence_frames = frames + 3  # What keep_silence looks at.
    if name == "bigvgan":
        network, reach = load_bigvgan(model, mel.config)
        return Vocoder(mel, partial(synthesise, network.to(mel.window.device)), reach + silence_frames, BIGVGAN_PEAK)
    if name == "griffin-lim":
        return Vocoder(mel, griffin_lim, (GRIFFIN_LIM_ITERATIONS + 1) * frames + silence_frames)
    return Vocoder(mel, mel_gain, frames + silence_frames)


def keep_silence(mel: Mel, audio: Tensor, noisy: Tensor) -> Tensor:
    """Turns `audio` down, smoothly, where it is far louder than the input. Elsewhere it is untouched."""
    hop = mel.config.hop

    def peaks(signal: Tensor, reach_frames: int) -> Tensor:
        by_hop = F.max_pool1d(signal.abs()[:, None], hop, ceil_mode=True)
        return F.max_pool1d(by_hop, 2 * reach_frames + 1, 1, reach_frames)

    gain = (MOST_GROWTH * peaks(noisy, mel.config.reach_frames + 1) / peaks(audio, 1).clamp_min(1e-30)).clamp_max(1)
    return audio * F.interpolate(gain, scale_factor=hop, mode="linear")[:, 0, : audio.shape[1]]


def mel_gain(mel: Mel, generated: Tensor, noisy: Tensor) -> Tensor:
    """Filters the input by the ratio of the generated mel to its own, capped at 1."""
    spectrum = mel.stft(noisy)
    ratio = mel.to_magnitude(generated) / mel.band_magnitudes(spectrum)
    return mel.istft(spectrum * mel.bands_to_bins(ratio.clamp_max(1)), noisy.shape[-1])


def griffin_lim(mel: Mel, generated: Tensor, noisy: Tensor) -> Tensor:
    """Takes all magnitudes from the generated mel. Its search for phases starts from the input's."""
    magnitude = (mel.to_magnitude(generated) @ torch.linalg.pinv(mel.filters)).clamp_min(0)
    guess = previous = mel.stft(noisy)
    for _ in range(GRIFFIN_LIM_ITERATIONS):
        consistent = mel.stft(mel.istft(magnitude * guess.sgn(), noisy.shape[-1]))
        guess, previous = consistent + GRIFFIN_LIM_MOMENTUM * (consistent - previous), consistent
    return mel.istft(magnitude * previous.sgn(), noisy.shape[-1])
