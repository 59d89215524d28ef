"""How embeddings are stored: as floats, or frames as one byte a value.

torch does the arithmetic, on any device and to the same bits. Only those who convert import it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

# Each block has its own ranges, so that the error does not grow with a clip's length.
BLOCK_FRAMES = 256
LEVELS = 255
RANGE_SUFFIX = "_range"


class Quantised(NamedTuple):
    codes: np.ndarray  # uint8 (frames, width)
    ranges: np.ndarray  # float16 (blocks, 2, width): each channel's least and greatest value.


Stored = np.ndarray | Quantised


def range_shape(num_frames: int, width: int) -> tuple[int, int, int]:
    return -(-num_frames // BLOCK_FRAMES), 2, width


def quantise(frames: "Tensor") -> tuple["Tensor", "Tensor"]:
    """The codes and ranges of float16 frames."""
    import torch

    codes = torch.empty_like(frames, dtype=torch.uint8)
    ranges = frames.new_empty(range_shape(*frames.shape))
    for block, block_codes, block_range in zip(
        frames.split(BLOCK_FRAMES), codes.split(BLOCK_FRAMES), ranges, strict=True
    ):
        wide = block.float()
        low, high = wide.amin(dim=0), wide.amax(dim=0)
        block_range.copy_(torch.stack([low, high]))
        block_codes.copy_(wide.sub_(low).mul_(LEVELS).div_((high - low).clamp_(min=1e-30)).round_())
    return codes, ranges


def as_quantised(frames: np.ndarray) -> Quantised:
    import torch

    return Quantised(*(tensor.numpy() for tensor in quantise(torch.tensor(frames))))


def as_floats(stored: Stored) -> np.ndarray:
    if not isinstance(stored, Quantised):
        return stored
    import torch  # NumPy's float16 is slow enough to keep a GPU waiting.

    codes, frames = torch.tensor(stored.codes), torch.empty(stored.codes.shape, dtype=torch.float16)
    blocks = zip(
        codes.split(BLOCK_FRAMES), frames.split(BLOCK_FRAMES), torch.tensor(stored.ranges).float(), strict=True
    )
    for block_codes, block, (low, high) in blocks:
        block.copy_(block_codes.float().mul_((high - low) / LEVELS).add_(low))
    return frames.numpy()


def to_members(name: str, stored: Stored) -> dict[str, np.ndarray]:
    if isinstance(stored, Quantised):
        return {name: stored.codes, name + RANGE_SUFFIX: stored.ranges}
    return {name: stored}


def from_members(name: str, arrays: Mapping[str, np.ndarray]) -> Stored:
    """The reverse of `to_members`. Codes are never given without their ranges."""
    if (array := arrays[name]).dtype != np.uint8:
        return array
    ranges = arrays.get(name + RANGE_SUFFIX)
    if ranges is None or array.ndim != 2 or (ranges.shape, ranges.dtype) != (range_shape(*array.shape), np.float16):
        raise ValueError(f"its {name}{RANGE_SUFFIX} member is missing, or does not fit its {name}")
    return Quantised(array, ranges)
