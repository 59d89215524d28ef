"""Attention within each clip of a padded batch, with rotary positions."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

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
    def suits(hidden: Tensor, head_width: int) -> bool:
        return hidden.is_cuda and hidden.dtype == torch.bfloat16 and head_width % 8 == 0 and head_width <= 128

    @classmethod
    def over(cls, is_real: Tensor, reach: int | None, dtype: torch.dtype) -> "PackedAttention":
        sizes = torch.stack([is_real, ~is_real], dim=1).sum(dim=2).flatten()
        return cls(F.pad(sizes.cumsum(dim=0), (1, 0)).int(), reach or -1)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        queries, keys, values = (heads.flatten(0, 1) for heads in (query, key, value))
        output = attend_packed(queries, keys, values, self.bounds, query.shape[1], (self.reach, self.reach))
        return output.view(query.shape)


Attention = MaskedAttention | PackedAttention


def rotate(qkv: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Splits (batch, frames, 3, heads, head width), and turns each pair of the queries' and keys' channels.

    `rotation` holds the angles' cosines and sines.
    """
    if torch.compiler.is_compiling():  # The compiler fuses real arithmetic only, and this form of it best.
        (*pairs, value), (cos, sin) = qkv.unflatten(-1, (-1, 2)).unbind(2), rotation[:, 0].unbind(-1)
        cos, sin = torch.stack([cos, cos], dim=-1), torch.stack([-sin, sin], dim=-1)
        query, key = ((pair * cos + pair.flip(-1) * sin).to(qkv.dtype).flatten(-2) for pair in pairs)
        return query, key, value.flatten(-2)
    query_and_key, value = qkv.split([2, 1], dim=2)
    turned = torch.view_as_complex(query_and_key.float().unflatten(-1, (-1, 2))) * torch.view_as_complex(rotation)
    query, key = torch.view_as_real(turned).flatten(-2).to(qkv.dtype).unbind(2)
    return query, key, value.squeeze(2)
