"""The log-mel spectrogram that the models read and generate, and the level that it is taken at."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .settings import Settings

MAGNITUDE_FLOOR = 1e-5


@dataclass(frozen=True)
class MelConfig(Settings):
    sample_rate: int = 16000
    n_fft: int = 1024
    hop: int = 256
    bands: int = 100
    # The input is brought to this RMS, and the target gets the same gain.
    level_dbfs: float = -25.0
    # The network sees (log-mel - mean) / scale.
    mean: float = -5.0
    scale: float = 2.0

    def __post_init__(self) -> None:
        self.require_positive("sample_rate", "n_fft", "hop", "bands", "scale")
        self.require_between(1, self.n_fft // 2, "hop", "bands")


class Mel(nn.Module):
    """Slaney bands over magnitudes. Frames are centred and zero-padded, so a batch's padding changes nothing."""

    window: Tensor
    filters: Tensor  # (bins, bands)

    def __init__(self, config: MelConfig) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        self.config = config
        rate = config.sample_rate
        with warnings.catch_warnings(action="ignore"):  # Of empty bands, which stay at the floor.
            filters = mel_filter_bank(config.n_fft // 2 + 1, config.bands, 0, rate / 2, rate, "slaney", "slaney")
        self.register_buffer("filters", torch.from_numpy(filters).float())
        self.register_buffer("window", torch.hann_window(config.n_fft))

    def forward(self, audio: Tensor) -> Tensor:
        """(batch, samples) to scaled log-mels, (batch, frames, bands)."""
        return self.of_spectrum(self.stft(audio))

    def of_spectrum(self, spectrum: Tensor) -> Tensor:
        magnitude = spectrum.abs() @ self.filters
        return (magnitude.clamp_min(MAGNITUDE_FLOOR).log() - self.config.mean) / self.config.scale

    def to_magnitude(self, mel: Tensor) -> Tensor:
        return (mel * self.config.scale + self.config.mean).exp()

    def bands_to_bins(self, values: Tensor) -> Tensor:
        """Gives each STFT bin the weighted mean of the bands that cover it. DC lies in none, and gets 0."""
        return values @ (self.filters / self.filters.sum(dim=1, keepdim=True).clamp_min(1e-12)).T

    def num_frames(self, lengths: Tensor) -> Tensor:
        return lengths // self.config.hop + 1

    def level_gain(self, audio: Tensor, lengths: Tensor) -> Tensor:
        """(batch, 1): what brings each zero-padded clip to the model's level."""
        rms = (audio.double().square().sum(dim=1) / lengths).sqrt()
        return (10 ** (self.config.level_dbfs / 20) / rms.clamp_min(1e-20)).float()[:, None]

    def stft(self, audio: Tensor) -> Tensor:
        """(batch, frames, bins), complex."""
        n_fft, hop = self.config.n_fft, self.config.hop
        return torch.stft(audio, n_fft, hop, window=self.window, pad_mode="constant", return_complex=True).mT

    def istft(self, spectrum: Tensor, length: int) -> Tensor:
        return torch.istft(spectrum.mT, self.config.n_fft, self.config.hop, window=self.window, length=length)
