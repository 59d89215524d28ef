"""Random equalisation, which stretches a corpus of few microphones and noises."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .models.mel import Mel
from .models.settings import Settings

CURVE_POINTS = 6


@dataclass(frozen=True)
class AugmentationConfig(Settings):
    """Standard deviations of smooth curves over the mel bands. The stored embeddings are used as they are."""

    equalise_db: float = 0.0  # Input and target alike.
    equalise_noise_db: float = 0.0  # All of the input that is not the target, at unchanged power.

    def __post_init__(self) -> None:
        self.require_between(0, 20, "equalise_db", "equalise_noise_db")


def augment(
    noisy: Tensor, clean: Tensor, frames: Tensor, mel: Mel, config: AugmentationConfig, curves: Tensor
) -> tuple[Tensor, Tensor]:
    """Both are complex spectra, (batch, frames, bins). `curves` are standard normal, (batch, 2, CURVE_POINTS)."""

    def curve(points_db: Tensor) -> Tensor:
        bands_db = F.interpolate(points_db, mel.config.bands, mode="linear", align_corners=True)
        return 10 ** (mel.bands_to_bins(bands_db) / 20)

    if config.equalise_noise_db:
        noise, gain = noisy - clean, curve(config.equalise_noise_db * curves[:, :1])
        is_real = torch.arange(noise.shape[1], device=noise.device)[:, None] < frames[:, None, None]
        power = ((noise.real.square() + noise.imag.square()) * is_real).sum(dim=1, keepdim=True) + 1e-20
        gain = gain * (power.sum(dim=2, keepdim=True) / (power * gain**2).sum(dim=2, keepdim=True)).sqrt()
        noisy = clean + gain * noise
    if config.equalise_db:
        gain = curve(config.equalise_db * curves[:, 1:])
        noisy, clean = gain * noisy, gain * clean
    return noisy, clean
