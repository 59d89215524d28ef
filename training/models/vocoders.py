"""From a generated mel back to a waveform. Each result is sample-aligned with the input."""

import math
from abc import ABC, abstractmethod
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from ...common.errors import UserError
from ...common.extensions import Registry
from ...pipeline.encoders.checkpoints import fetch
from . import bigvgan
from .mel import Mel

VOCODERS = Registry(
    "vocoder",
    f"{__name__}:Vocoder",
    {"mel-gain": f"{__name__}:MelGain", "griffin-lim": f"{__name__}:GriffinLim", "bigvgan": f"{__name__}:BigVgan"},
)
GRIFFIN_LIM_ITERATIONS = 32
GRIFFIN_LIM_MOMENTUM = 0.9
# BigVGAN was trained on audio that peaks here, and clips at 1.
BIGVGAN_PEAK = 0.95
# Speech is part of the input, so an output that peaks this far above the input nearby (12 dB) is made up.
MOST_GROWTH = 4


class Vocoder(ABC):
    """Turns a generated mel into audio, on `self.device`. A subclass gives `synthesise` and `context_frames`.

    If it has weights, list their glob patterns in `files`, load them from `self.weights_folder()`, and give their hub
    id or folder as `--vocoder-model`. Training's previews use `mel-gain` in the place of a vocoder of yours.
    """

    files: tuple[str, ...] = ()  # Audio is reused only if these weights are the same.
    temperature = 1.0  # What suits it, unless `sampling` gives one.
    highest_peak = math.inf  # Louder audio is turned down for it, and back up afterwards.

    def __init__(self, mel: Mel, model: str) -> None:
        self.mel, self.model, self.device = mel, model, mel.window.device

    @property
    @abstractmethod
    def context_frames(self) -> int:
        """The furthest frame that a sample depends on, so that a long recording's blocks join without a seam."""

    @abstractmethod
    def synthesise(self, generated: Tensor, noisy: Tensor) -> Tensor:
        """From a mel, (batch, frames, bands), to audio with the shape and timing of `noisy`, (batch, samples)."""

    def weights_folder(self) -> Path:
        return fetch(self.model, self.files)

    @property
    def reach_frames(self) -> int:
        """With such margins, blocks of a recording join without a seam. They hold what `keep_silence` looks at."""
        return self.context_frames + self.mel.config.reach_frames + 3

    def __call__(self, generated: Tensor, noisy: Tensor, peak: float = 0) -> Tensor:
        """`noisy` is (batch, samples) at the model's level, and `peak` is that of the recording that it is from."""
        gain = min(1, self.highest_peak / peak) if peak else 1
        audio = self.synthesise(generated + math.log(gain) / self.mel.config.scale, gain * noisy)
        if audio.shape != noisy.shape:
            raise UserError(
                f"The vocoder {type(self).__name__} gave audio of shape {tuple(audio.shape)}. "
                f"It must have the input's, {tuple(noisy.shape)}, and be aligned with it."
            )
        return keep_silence(self.mel, audio / gain, noisy)


class MelGain(Vocoder):
    """Filters the input by the ratio of the generated mel to its own, capped at 1."""

    temperature = 0.0  # It keeps the input's own detail, so sampled detail would only be random gain.

    @property
    def context_frames(self) -> int:
        return self.mel.config.reach_frames

    def synthesise(self, generated: Tensor, noisy: Tensor) -> Tensor:
        mel = self.mel
        # With less overlap, the last samples would lie under the rim of one window alone, and be divided by it.
        spare = int(mel.config.hop > mel.config.n_fft / 4)
        spectrum = mel.stft(F.pad(noisy, (0, spare * mel.config.hop)))
        gains = band_gains(mel, spectrum[:, : generated.shape[1]], generated)
        gains = torch.cat([gains, *[gains[:, -1:]] * spare], dim=1)
        return mel.istft(spectrum * mel.bands_to_bins(gains), noisy.shape[-1])


class GriffinLim(Vocoder):
    """Takes all magnitudes from the generated mel. Its search for phases starts from the input's."""

    temperature = 0.0

    @property
    def context_frames(self) -> int:
        return (GRIFFIN_LIM_ITERATIONS + 1) * self.mel.config.reach_frames

    def synthesise(self, generated: Tensor, noisy: Tensor) -> Tensor:
        mel = self.mel
        magnitude = (mel.to_magnitude(generated) @ torch.linalg.pinv(mel.filters)).clamp_min(0)
        guess = previous = mel.stft(noisy)
        for _ in range(GRIFFIN_LIM_ITERATIONS):
            consistent = mel.stft(mel.istft(magnitude * guess.sgn(), noisy.shape[-1]))
            guess, previous = consistent + GRIFFIN_LIM_MOMENTUM * (consistent - previous), consistent
        return mel.istft(magnitude * previous.sgn(), noisy.shape[-1])


class BigVgan(Vocoder):
    files = (bigvgan.CONFIG, bigvgan.WEIGHTS)
    highest_peak = BIGVGAN_PEAK

    def __init__(self, mel: Mel, model: str) -> None:
        super().__init__(mel, model)
        network, self._context_frames = bigvgan.load_bigvgan(model, mel.config)
        self.network = network.to(self.device)

    @property
    def context_frames(self) -> int:
        return self._context_frames

    def synthesise(self, generated: Tensor, noisy: Tensor) -> Tensor:
        return bigvgan.synthesise(self.network, self.mel, generated, noisy)


def band_gains(mel: Mel, noisy: Tensor, generated: Tensor) -> Tensor:
    """What `mel-gain` does to each band of the spectrum `noisy`."""
    return (mel.to_magnitude(generated) / mel.band_magnitudes(noisy)).clamp_max(1)


def load_vocoder(name: str, model: str, mel: Mel) -> Vocoder:
    """`name` must be the caller's, or trusted."""
    kind = VOCODERS.find(name)
    if kind.files and model == bigvgan.DEFAULT_MODEL and not issubclass(kind, BigVgan):
        raise UserError(f"The vocoder {name} has weights. Give their hub id or folder with --vocoder-model.")
    return kind(mel, model)


def load_plain_vocoder(name: str, mel: Mel) -> Vocoder:
    """That vocoder if it is ours and has no weights, and otherwise mel-gain."""
    return load_vocoder(name if name in VOCODERS.ours and not VOCODERS.find(name).files else "mel-gain", "", mel)


def keep_silence(mel: Mel, audio: Tensor, noisy: Tensor) -> Tensor:
    """Turns `audio` down, smoothly, where it is far louder than the input. Elsewhere it is untouched."""
    hop = mel.config.hop

    def peaks(signal: Tensor, reach_frames: int) -> Tensor:
        by_hop = F.max_pool1d(signal.abs()[:, None], hop, ceil_mode=True)
        return F.max_pool1d(by_hop, 2 * reach_frames + 1, 1, reach_frames)

    gain = (MOST_GROWTH * peaks(noisy, mel.config.reach_frames + 1) / peaks(audio, 1).clamp_min(1e-30)).clamp_max(1)
    return audio * F.interpolate(gain, scale_factor=hop, mode="linear")[:, 0, : audio.shape[1]]
