"""HFMSE's harmonic prior: a comb for each candidate pitch, and the encoder that looks for them in a noisy mel."""

import math
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .mel import Mel
from .settings import Settings, setting

ALIGNMENT = 8  # Tensor cores need rows of a multiple of this.


@dataclass(frozen=True)
class HarmonicConfig(Settings):
    """The encoder matches the noisy mel against a comb for each candidate pitch."""

    width: int = setting(64, "The encoder's channels. With `gate`, it must be at least twice `squeeze`.", gt=0, le=1024)
    pitch_hz: tuple[int, int] = setting(
        (60, 420), "The lowest and highest candidate, between 20 and 2,000 Hz. Candidates lie 1 Hz apart."
    )
    gate: bool = setting(True, "Whether a gate, which hears the whole clip, weights the encoder's channels.")
    squeeze: int = setting(16, "The gate's bottleneck is this many times narrower than `width`.", gt=0, le=1024)

    def __post_init__(self) -> None:
        if not 20 <= self.pitch_hz[0] < self.pitch_hz[1] <= 2000:
            raise ValueError(f"pitch_hz must be [low, high], between 20 and 2000, not {list(self.pitch_hz)}.")
        if self.gate and self.width < 2 * self.squeeze:
            raise ValueError(f"width ({self.width}) must be at least twice squeeze ({self.squeeze}). Lower squeeze.")


def harmonic_combs(pitches_hz: Tensor, frequencies_hz: Tensor) -> Tensor:
    """(pitches, frequencies). Harmonic p peaks at 1 / sqrt(p), and a cosine dips as far below zero between peaks."""
    order = frequencies_hz / pitches_hz[:, None]
    # There is no harmonic 0, so the comb fades in below the first dip.
    height = order.clamp_min(1).rsqrt() * (2 * order).clamp_max(1)
    return height * torch.cos(2 * math.pi * order)


def pitch_harmonic_matrix(config: HarmonicConfig, mel: Mel) -> Tensor:
    """(pitches, bands): each comb's weighted mean in each mel band."""
    pitches_hz = torch.arange(config.pitch_hz[0], config.pitch_hz[1] + 1)
    frequencies_hz = mel.config.bins_hz()
    filters = mel.filters.to(frequencies_hz.device)
    return harmonic_combs(pitches_hz, frequencies_hz) @ (filters / filters.sum(dim=0).clamp_min(1e-12))


class HarmonicEncoder(nn.Module):
    matrix: Tensor

    def __init__(self, config: HarmonicConfig, mel: Mel) -> None:
        super().__init__()
        width = config.width
        self.register_buffer("matrix", pitch_harmonic_matrix(config, mel))
        self.expand = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.SiLU())
        self.keys, self.values = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.smooth = nn.Conv2d(width, width, (1, 3), padding=(0, 1), groups=width)
        self.gate = Gate(width, config.squeeze) if config.gate else None
        self.output = nn.Conv2d(width, 1, 1)
        assert self.output.bias is not None
        # The features start as the noisy mel.
        nn.init.zeros_(self.output.weight)
        nn.init.ones_(self.output.bias)

    def forward(self, mel: Tensor, is_real: Tensor) -> Tensor:
        """The harmonic features. They and `mel` are (batch, frames, bands); `is_real` is (batch, frames).

        Maps are (channels, batch, frames, bands), so that each convolution is one product or a sum of shifts.
        """
        bands, pitches = mel.shape[-1], len(self.matrix)
        spare_bands, spare_pitches = -bands % ALIGNMENT, -pitches % ALIGNMENT
        matrix = F.pad(self.matrix, (0, spare_bands, 0, spare_pitches))
        pitch_mask = F.pad(matrix.new_zeros(pitches), (0, spare_pitches), value=-torch.inf)
        # Padding is zeroed before each convolution over time, which then sees what it would at the end of a clip.
        mel = mel * is_real[..., None]
        around = F.pad(mel, (1, 1 + spare_bands, 1, 1))
        taps = torch.stack([shifted for rows in _shifts(around, 1) for shifted in _shifts(rows, 2)])
        hidden = F.silu(_mix_channels(self.expand[0], taps))
        combs = F.linear(_mix_channels(self.keys, hidden), matrix, pitch_mask).softmax(dim=-1) @ matrix
        weights, bias = self.smooth.weight[..., None].unbind(3), cast(Tensor, self.smooth.bias)[:, None, None, None]
        smooth = sum(map(torch.mul, weights, _shifts(F.pad(combs, (1, 1)), 3)), bias)
        features = (_mix_channels(self.values, hidden) * smooth)[..., :bands]
        shares = self.output.weight.view(-1, 1) * (self.gate(features, is_real) if self.gate else 1)
        return ((features * shares[..., None, None]).sum(dim=0) + cast(Tensor, self.output.bias)) * mel


class Gate(nn.Module):
    """A weight for each channel, from the whole utterance."""

    def __init__(self, width: int, squeeze: int) -> None:
        super().__init__()
        narrow = width // squeeze
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.excite = nn.Sequential(
            nn.Linear(width, narrow), nn.SiLU(), nn.LayerNorm(narrow), nn.Linear(narrow, width), nn.Sigmoid()
        )

    def forward(self, features: Tensor, is_real: Tensor) -> Tensor:
        """(channels, batch). Only the convolution's mean is used, so each tap weighs the mean of what it would see."""
        total = features.sum(dim=3)
        by_band_tap = torch.stack([total - features[..., -1], total, total - features[..., 0]], dim=-1)
        by_frame = F.pad(by_band_tap * is_real[..., None], (0, 0, 1, 1))
        sums = torch.stack([(shifted * is_real[..., None]).sum(dim=2) for shifted in _shifts(by_frame, 2)], dim=2)
        means = (sums * self.depthwise.weight).sum(dim=(2, 3)) / (is_real.sum(dim=1) * features.shape[3])
        return self.excite(means.T + cast(Tensor, self.depthwise.bias)).T


def _shifts(padded: Tensor, dim: int) -> list[Tensor]:
    """What each of a convolution's three taps sees."""
    return [padded.narrow(dim, start, padded.shape[dim] - 2) for start in range(3)]


def _mix_channels(convolution: Any, maps: Tensor) -> Tensor:
    mixed = torch.addmm(convolution.bias[:, None], convolution.weight.flatten(1), maps.flatten(1))
    return mixed.unflatten(1, maps.shape[1:])
