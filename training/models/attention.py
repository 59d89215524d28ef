"""Attention within each clip of a padded batch, with rotary positions."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...pipeline.devices import has_bfloat16
from ...pipeline.encoders.attention import attend_packed, attend_padded


@dataclass(frozen=True)
class MaskedAttention:
    """On any device."""

    mask: Tensor  # Added to the scores. Each layer would have to convert a boolean one.

    @classmethod
    def over(cls, is_real: Tensor, reach: int | None, dtype: torch.dtype) -> "MaskedAttention":
        is_seen = is_real[:, None, None]
        if reach:
            frames = torch.arange(is_real.shape[1], device=is_real.device)
            distance = (frames[:, None] - frames).abs()
            is_seen = is_seen & (distance <= reach) | (distance == 0)  # Far padding attends to itself.
        return cls(torch.where(is_seen, 0, -torch.inf).to(dtype))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are (batch, frames, heads, head width), as is the result."""
        return attend_padded(query, key, value, self.mask)


@dataclass(frozen=True)
class PackedAttention:
    """FlashAttention, which takes no mask. Each row is read as two sequences, its clip and its padding, in place."""

    bounds: Tensor
    reach: int

    @staticmethod
    def runs_on(device: torch.device, head_width: int) -> bool:
        return head_width % 8 == 0 and head_width <= 128 and has_bfloat16(device)

    @classmethod
    def over(cls, is_real: Tensor, reach: int | None, dtype: torch.dtype) -> "PackedAttention":
        sizes = torch.stack([is_real, ~is_real], dim=1).sum(dim=2).flatten()
        return cls(F.pad(sizes.cumsum(dim=0), (1, 0)).int(), reach or -1)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        queries, keys, values = (heads.flatten(0, 1) for heads in (query, key, value))
        output = attend_packed(queries, keys, values, self.bounds, query.shape[1], (self.reach, self.reach))
        return output.view(query.shape)


Attention = MaskedAttention | PackedAttention


def rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    """Turns each pair of channels by its angle, whose cosine and sine `rotation` holds."""
    pairs = heads.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # The compiler fuses real arithmetic only.
        (x, y), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        turned = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)
    else:  # One kernel, where the above would be seven.
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(heads.dtype)
