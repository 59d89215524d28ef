"""The backbone: a diffusion transformer with adaLN-Zero time modulation and rotary positions."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attention, MaskedAttention, PackedAttention, rotate
from .settings import MOST_REACH_FRAMES, MOST_WIDTH, Settings, setting

TIME_FEATURES = 256
POSITION_GROUPS = 16
FRAMES_PER_WINDOW = 4
# Each process holds 20 bytes for every weight, so no single device could train more.
MOST_PARAMETERS = 10**10


@dataclass(frozen=True)
class DiTConfig(Settings):
    """Its blocks together may have at most 10 billion weights."""

    layers: int = setting(16, "The number of blocks.", gt=0, le=256)
    width: int = setting(
        1024, "The channels of a block. It must be a multiple of 16, and of twice `heads`.", gt=0, le=MOST_WIDTH
    )
    heads: int = setting(16, "The attention heads of a block.", gt=0, le=256)
    feed_forward: int = setting(2048, "The width inside a block's feed-forward layer.", gt=0, le=4 * MOST_WIDTH)
    dropout: float = setting(0.1, "The share of a block's activations that training drops.", ge=0, le=0.9)
    position_kernel: int = setting(
        31, "The frames that the convolutional position embedding spans. It must be odd.", gt=0, le=256
    )
    attention_reach: int | None = setting(
        None, "A frame attends to this many frames each way. With null it attends to all.", gt=0, le=MOST_REACH_FRAMES
    )

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads) or self.width % POSITION_GROUPS:
            raise ValueError(f"width ({self.width}) must be a multiple of {POSITION_GROUPS} and of twice heads.")
        if self.position_kernel % 2 == 0:
            raise ValueError("position_kernel must be odd.")
        if (count := self.layers * self.width * (10 * self.width + 2 * self.feed_forward)) > MOST_PARAMETERS:
            raise ValueError(
                f"the blocks would have {count:,} weights, and the limit is {MOST_PARAMETERS:,}. "
                "Lower layers, width or feed_forward."
            )


@dataclass(frozen=True)
class Scene:
    """All that depends on neither x_t nor t, which a solver computes once."""

    projected: Tensor  # (batch, frames, width): the conditions' part of the input projection.
    is_real: Tensor  # (batch, frames, 1)
    rotation: Tensor
    attention: Attention


class DiT(nn.Module):
    """Its input is x_t and the conditions, joined by channel. `forward` takes them apart: see `Scene`."""

    def __init__(self, config: DiTConfig, in_channels: int, out_channels: int) -> None:
        super().__init__()
        width, kernel = config.width, config.position_kernel
        self.head_width, self.attention_reach = width // config.heads, config.attention_reach
        self.project = nn.Linear(in_channels, width)
        self.positions = nn.ModuleList(
            nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=POSITION_GROUPS) for _ in range(2)
        )
        self.time = nn.Sequential(nn.Linear(TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.modulation = _zero_linear(width, 2 * width)
        self.output = _zero_linear(width, out_channels)

    def scene(self, conditions: Tensor, is_real: Tensor) -> Scene:
        """conditions (batch, frames, channels), is_real (batch, frames)."""
        projected = F.linear(conditions, self.project.weight[:, -conditions.shape[-1] :], self.project.bias)
        angles = _angles(torch.arange(is_real.shape[1], device=is_real.device), self.head_width)
        rotation = torch.stack([angles.cos(), angles.sin()], dim=-1)[:, None, None]
        kind = PackedAttention if PackedAttention.suits(projected, self.head_width) else MaskedAttention
        attention = kind.over(is_real, self.attention_reach, projected.dtype)
        return Scene(projected, is_real[..., None].to(projected.dtype), rotation, attention)

    def modulations(self, t: Tensor) -> Iterator[Tensor]:
        """(times, 1, parts, width) for each block, and then for the output: shift, scale and gate, in turn.

        They are computed as they are asked for, so that gradients arrive block by block, and ranks can sum them early.
        """
        angles = _angles(1000 * t, TIME_FEATURES)
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=-1))[:, None]
        is_scale = (torch.arange(6, device=t.device) % 3 == 1).to(time.dtype)[:, None]
        for owner in (*self.blocks, self):
            parts = owner.get_submodule("modulation")(time).unflatten(-1, (-1, time.shape[-1]))
            yield parts + is_scale[: parts.shape[-2]]

    def forward(self, x_t: Tensor, scene: Scene, modulations: Iterable[Tensor]) -> Tensor:
        """(batch, frames, out). There is a time for each sample, or else each modulation is just (parts, width)."""
        hidden = scene.projected + F.linear(x_t, self.project.weight[:, : x_t.shape[-1]])
        position = hidden
        for convolution in self.positions:
            position = F.silu(_convolve(position * scene.is_real, convolution))
        hidden, modulations = hidden + position, iter(modulations)
        for block in self.blocks:
            hidden = block(hidden, next(modulations), scene.rotation, scene.attention)
        return self.output(_modulate(hidden, *next(modulations).unbind(-2)))


class Block(nn.Module):
    def __init__(self, config: DiTConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.modulation = _zero_linear(width, 6 * width)
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_output = nn.Sequential(nn.Linear(width, width), nn.Dropout(config.dropout))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, config.feed_forward),
            nn.GELU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.feed_forward, width),
        )

    def forward(self, hidden: Tensor, modulation: Tensor, rotation: Tensor, attention: Attention) -> Tensor:
        shift_1, scale_1, gate_1, shift_2, scale_2, gate_2 = modulation.unbind(-2)
        qkv = self.qkv(_modulate(hidden, shift_1, scale_1)).unflatten(-1, (3, self.heads, -1))
        attended = attention(*rotate(qkv, rotation))
        hidden = torch.addcmul(hidden, gate_1, self.attention_output(attended.flatten(2)))
        return torch.addcmul(hidden, gate_2, self.feed_forward(_modulate(hidden, shift_2, scale_2)))


def _convolve(hidden: Tensor, layer: Any) -> Tensor:
    """`layer` along the frames of (batch, frames, width)."""
    return _convolve_by_product(hidden, layer) if hidden.is_cuda else layer(hidden.mT).mT


def _convolve_by_product(hidden: Tensor, layer: Any) -> Tensor:
    """One product for all the groups. cuDNN runs them in turn, which took a third of a solver's step on an H200.

    Each row is a window that gives a few frames at once, so that fewer copies of the input are made.
    """
    (batch, frames, _), (kernel,), size = hidden.shape, layer.kernel_size, layer.weight.shape[1]
    span, spare = kernel + FRAMES_PER_WINDOW - 1, FRAMES_PER_WINDOW - 1
    padded = F.pad(hidden, (0, 0, kernel // 2, kernel // 2 + -frames % FRAMES_PER_WINDOW))
    by_group = padded.unflatten(2, (-1, size)).permute(2, 0, 1, 3).flatten(2)
    windows = by_group.unfold(2, span * size, FRAMES_PER_WINDOW * size).flatten(1, 2)
    # (groups, out, in, frame of the output, frame of the window)
    weight = F.pad(layer.weight.to(hidden.dtype).unflatten(0, (-1, size)), (spare, spare)).unfold(3, span, 1).flip(3)
    output = windows @ weight.permute(0, 4, 2, 3, 1).flatten(3).flatten(1, 2)
    output = output.view(layer.groups, batch, -1, size)[:, :, :frames].permute(1, 2, 0, 3)
    return output.flatten(2) + layer.bias.to(hidden.dtype)


def _zero_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _modulate(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    if scale.ndim == 1:  # All samples share it, so the norm's own kernel can apply it.
        with torch.autocast(hidden.device.type, enabled=False):  # The kernel sums in float32 without being cast.
            return F.layer_norm(hidden, hidden.shape[-1:], scale, shift, eps=1e-6)
    return torch.addcmul(shift, F.layer_norm(hidden, hidden.shape[-1:], eps=1e-6), scale)


def _angles(positions: Tensor, width: int) -> Tensor:
    """(positions, width / 2), at geometrically spaced frequencies."""
    frequencies = torch.exp(-math.log(10_000) * torch.arange(0, width, 2, device=positions.device) / width)
    return positions.float()[:, None] * frequencies
