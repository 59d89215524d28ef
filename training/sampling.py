"""How to sample from a trained model."""

from dataclasses import dataclass

from .models.settings import Settings
from .vocoders import VOCODERS


@dataclass(frozen=True)
class SamplingConfig(Settings):
    steps: int = 32
    temperature: float = 1.0  # The standard deviation of x_0.
    vocoder: str = "mel-gain"

    def __post_init__(self) -> None:
        self.require_positive("steps")
        self.require_between(0, 2, "temperature")
        if self.vocoder not in VOCODERS:
            raise ValueError(f"vocoder must be one of {', '.join(VOCODERS)}, not {self.vocoder!r}.")
