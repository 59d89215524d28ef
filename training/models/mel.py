"""The log-mel spectrogram that the models read and generate, and the level that it is taken at."""

import warnings
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .settings import Settings, setting

MAGNITUDE_FLOOR = 1e-5
BIGVGAN_POWER_OFFSET = 1e-9

Count = TypeVar("Count", int, Tensor)


@dataclass(frozen=True)
class MelConfig(Settings):
    """These are Slaney bands over magnitudes, on a natural log scale."""

    sample_rate: int = setting(16000, "The model's rate in Hz. The dataset must be built at it.", gt=0, le=768_000)
    n_fft: int = setting(1024, "The samples in a frame's window.", gt=0, le=16_384)
    hop: int = setting(256, "The samples between frames, from a 64th to a half of `n_fft`.")
    bands: int = setting(100, "The number of mel bands, which is at most half of `n_fft`.", gt=0, le=1024)
    level_dbfs: float = setting(
        -25.0, "The input is brought to this RMS level, and the target gets the same gain.", ge=-100, le=20
    )
    mean: float = setting(-5.0, "The network sees (log-mel - `mean`) / `scale`.")
    scale: float = setting(2.0, "What the log-mel is divided by, once `mean` is subtracted.", gt=0)
    style: Literal["centred", "bigvgan"] = setting(
        "centred",
        "With `centred`, frame k is centred on sample k times `hop`, and the clip is padded with zeros. The `bigvgan`"
        " vocoder needs `bigvgan`, whose frames lie half a hop later and whose clip is reflected at its ends.",
    )
    keep_ends: bool = setting(
        False,
        "No band covers 0 Hz or the highest frequency, so `mel-gain` removes those two bins. With this, they get "
        "their neighbours' gains, which matters if `n_fft` is short.",
    )

    def __post_init__(self) -> None:
        for name, least in (("bands", 1), ("hop", max(self.n_fft // 64, 1))):
            if not least <= (value := getattr(self, name)) <= self.n_fft // 2:
                raise ValueError(f"{name} must be between {least:,} and {self.n_fft // 2:,}, not {value}.")

    @property
    def reach_frames(self) -> int:
        """Frames this far apart share no samples."""
        return -(-self.n_fft // self.hop)

    @property
    def first_centre(self) -> float:
        """The sample that frame 0 is centred on."""
        return 0 if self.style == "centred" else self.hop / 2

    def bins_hz(self, device: torch.device | None = None) -> Tensor:
        return torch.arange(self.n_fft // 2 + 1, device=device) * self.sample_rate / self.n_fft

    def num_frames(self, num_samples: Count) -> Count:
        return num_samples // self.hop + int(self.style == "centred")

    def gain_for(self, power: Tensor) -> Tensor:
        """What brings audio of this mean square to the model's level."""
        return (10 ** (self.level_dbfs / 20) / power.sqrt().clamp_min(1e-20)).float()


class Mel(nn.Module):
    """Slaney bands over magnitudes. Given the clips' `lengths`, a batch's zero padding changes no real frame."""

    window: Tensor
    filters: Tensor  # (bins, bands)

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config
        rate, bins = config.sample_rate, config.n_fft // 2 + 1
        self.register_buffer("filters", torch.empty(bins, config.bands))
        self.register_buffer("window", torch.empty(config.n_fft))
        if self.window.is_meta:  # A checkpoint holds both. Making them would import transformers and torch's compiler.
            return
        from transformers.audio_utils import mel_filter_bank

        with warnings.catch_warnings(action="ignore"):  # Of empty bands, which stay at the floor.
            filters = mel_filter_bank(bins, config.bands, 0, rate / 2, rate, "slaney", "slaney")
        self.filters, self.window = torch.from_numpy(filters).float(), torch.hann_window(config.n_fft)

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, samples) to scaled log-mels, (batch, frames, bands)."""
        return self.of_spectrum(self.stft(audio, lengths))

    def of_spectrum(self, spectrum: Tensor) -> Tensor:
        return self.of_magnitude(self.band_magnitudes(spectrum))

    def of_magnitude(self, bands: Tensor) -> Tensor:
        return (bands.log() - self.config.mean) / self.config.scale

    def band_magnitudes(self, spectrum: Tensor) -> Tensor:
        offset = BIGVGAN_POWER_OFFSET if self.config.style == "bigvgan" else 0
        magnitude = (spectrum.real.square() + spectrum.imag.square() + offset).sqrt()
        return (magnitude @ self.filters).clamp_min(MAGNITUDE_FLOOR)

    def to_log(self, mel: Tensor) -> Tensor:
        return mel * self.config.scale + self.config.mean

    def to_magnitude(self, mel: Tensor) -> Tensor:
        return self.to_log(mel).exp()

    def bands_to_bins(self, values: Tensor) -> Tensor:
        """Gives each STFT bin the weighted mean of the bands that cover it."""
        shares = self.filters / self.filters.sum(dim=1, keepdim=True).clamp_min(1e-12)
        if self.config.keep_ends:
            shares = torch.cat([shares[1:2], shares[1:-1], shares[-2:-1]])
        return values @ shares.T

    def num_frames(self, lengths: Tensor) -> Tensor:
        return self.config.num_frames(lengths)

    def level_gain(self, audio: Tensor, lengths: Tensor) -> Tensor:
        """(batch, 1): what brings each zero-padded clip to the model's level."""
        return self.config.gain_for(audio.double().square().sum(dim=1) / lengths)[:, None]

    def stft(self, audio: Tensor, lengths: Tensor | None = None, stride: int = 1) -> Tensor:
        """(batch, frames, bins), complex. With `stride`, only every so many frames."""
        n_fft, hop = self.config.n_fft, self.config.hop
        before, after = self._margins()
        padded = F.pad(audio, (before, after))
        if self.config.style == "bigvgan":
            if lengths is None:
                lengths = torch.full((len(audio),), audio.shape[1], device=audio.device)
            # Each clip is reflected at its own end, wherever the batch ends.
            steps, last = torch.arange(1, after + 1, device=audio.device), lengths[:, None] - 1
            padded.scatter_(1, before + last + steps, audio.gather(1, (last - steps).clamp_min(0)))
            padded[:, :before] = padded[:, before + 1 : 2 * before + 1].flip(1)
        return torch.fft.rfft(padded.unfold(1, n_fft, stride * hop) * self.window)

    def istft(self, spectrum: Tensor, length: int) -> Tensor:
        """Weighted overlap-add. torch.istft can undo centred frames only."""
        n_fft, hop = self.config.n_fft, self.config.hop

        def overlap_add(frames: Tensor) -> Tensor:  # F.fold is far slower on a CPU.
            hops = (F.pad(frames, (0, -n_fft % hop)) if n_fft % hop else frames).unflatten(2, (-1, hop)).unbind(2)
            shifted = (F.pad(part, (0, 0, number, len(hops) - 1 - number)) for number, part in enumerate(hops))
            return reduce(torch.add, shifted).flatten(1)[:, self._margins()[0] :][:, :length]

        frames = torch.fft.irfft(spectrum, n_fft) * self.window
        audio = overlap_add(frames) / overlap_add(self.window.square().expand_as(frames[:1])).clamp_min(1e-8)
        return F.pad(audio, (0, length - audio.shape[1]))

    def _margins(self) -> tuple[int, int]:
        """The samples that the frames need before and after a clip."""
        total = self.config.n_fft - (self.config.hop if self.config.style == "bigvgan" else 0)
        return total // 2, total - total // 2
