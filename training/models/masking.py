"""What training shows and hides: HFMSE's infilling span, and the dropped conditions that guidance needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .settings import Settings, setting


@dataclass(frozen=True)
class InfillingConfig(Settings):
    """The flow loss is taken on the span alone, and the rest of the clean mel is a condition.

    In enhancement all of it is hidden.
    """

    span: tuple[float, float] = setting((0.7, 1.0), "The shortest and longest span, as shares of the sample.")
    drop_probability: float = setting(0.5, "The chance that the rest is hidden too.", ge=0, le=1)

    def __post_init__(self) -> None:
        if not 0 < self.span[0] <= self.span[1] <= 1:
            raise ValueError(f"span must be [low, high], above 0 and at most 1, not {list(self.span)}.")


@dataclass(frozen=True)
class GuidanceConfig(Settings):
    """Some samples lose their conditions, so that the model also learns the unconditional velocity."""

    drop_probability: float = setting(0.2, "The chance that a sample loses its conditions.", ge=0.01, le=0.99)
    drop_harmonic: bool = setting(
        False, "Whether it loses the harmonic features too, as in the code of HFMSE's authors."
    )


@dataclass(frozen=True)
class Masks:
    is_scored: Tensor  # (batch, frames): where the flow loss is taken.
    is_shown: Tensor  # (batch, frames): where the clean mel is a condition.
    is_dropped: Tensor  # (batch,): the unconditional samples.


def draw_masks(
    num_frames: Sequence[int],
    infilling: InfillingConfig | None,
    guidance: GuidanceConfig | None,
    generators: Sequence[torch.Generator],
    padded_frames: int,
) -> Masks:
    """Each sample has its own number of frames and its own generator."""
    share, place, context_draw, guidance_draw = torch.stack([torch.rand(4, generator=rng) for rng in generators]).T
    lengths, frames = torch.tensor(num_frames), torch.arange(padded_frames)
    is_real = frames < lengths[:, None]
    is_dropped = guidance_draw < (guidance.drop_probability if guidance else 0)
    if not infilling:
        return Masks(is_real, torch.zeros_like(is_real), is_dropped)
    shortest, longest = infilling.span
    size = ((shortest + share * (longest - shortest)) * lengths).ceil().long().minimum(lengths)
    start = (place.double() * (lengths - size + 1)).long()
    is_scored = (frames >= start[:, None]) & (frames < (start + size)[:, None])
    return Masks(is_scored, is_real & ~is_scored & (context_draw >= infilling.drop_probability)[:, None], is_dropped)
