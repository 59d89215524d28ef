"""The backbone: a diffusion transformer with adaLN-Zero time modulation and rotary positions."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .settings import MOST_REACH_FRAMES, MOST_WIDTH, Settings

TIME_FEATURES = 256
POSITION_GROUPS = 16
# Each process holds 20 bytes for every weight, so no single device could train more.
MOST_PARAMETERS = 10**10


@dataclass(frozen=True)
class DiTConfig(Settings):
    layers: int = 16
    width: int = 1024
    heads: int = 16
    feed_forward: int = 2048
    dropout: float = 0.1
    position_kernel: int = 31
    attention_reach: int | None = None  # In frames, each way. With it, what short crops teach holds at any length.

    def __post_init__(self) -> None:
        self.require_size(256, "layers", "heads", "position_kernel")
        self.require_size(MOST_WIDTH, "width")
        self.require_size(4 * MOST_WIDTH, "feed_forward")
        self.require_size(MOST_REACH_FRAMES, "attention_reach")
        self.require_between(0, 0.9, "dropout")
        if self.width % (2 * self.heads) or self.width % POSITION_GROUPS:
            raise ValueError(f"width ({self.width}) must be a multiple of {POSITION_GROUPS} and of twice heads.")
        if self.position_kernel % 2 == 0:
            raise ValueError("position_kernel must be odd.")
        if (count := self.layers * self.width * (10 * self.width + 2 * self.feed_forward)) > MOST_PARAMETERS:
            raise ValueError(
                f"the blocks would have {count:,} weights, and the limit is {MOST_PARAMETERS:,}. "
                "Lower layers, width or feed_forward."
            )


class DiT(nn.Module):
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

    def forward(self, inputs: Tensor, t: Tensor, is_real: Tensor) -> Tensor:
        """inputs (batch, frames, in), t (batch,) or (1,), is_real (batch, frames); returns (batch, frames, out)."""
        hidden = self.project(inputs)
        position = hidden.mT
        for convolution in self.positions:
            position = F.silu(convolution(position * is_real[:, None]))
        hidden = hidden + position.mT

        angles = _angles(1000 * t, TIME_FEATURES)
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=-1))[:, None]
        frames = torch.arange(hidden.shape[1], device=hidden.device)
        angles = _angles(frames, self.head_width)
        rotation = torch.stack([angles.cos(), angles.sin()], dim=-1)
        mask = is_real[:, None, None]
        if self.attention_reach:
            distance = (frames[:, None] - frames).abs()
            mask = mask & (distance <= self.attention_reach) | (distance == 0)  # Far padding attends to itself.
        for block in self.blocks:
            hidden = block(hidden, time, rotation, mask)
        return self.output(_modulate(hidden, *self.modulation(time).chunk(2, dim=-1)))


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

    def forward(self, hidden: Tensor, time: Tensor, rotation: Tensor, mask: Tensor) -> Tensor:
        shift_1, scale_1, gate_1, shift_2, scale_2, gate_2 = self.modulation(time).chunk(6, dim=-1)
        qkv = self.qkv(_modulate(hidden, shift_1, scale_1)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(dim=2))
        attended = F.scaled_dot_product_attention(_rotate(query, rotation), _rotate(key, rotation), value, mask)
        hidden = torch.addcmul(hidden, gate_1, self.attention_output(attended.transpose(1, 2).flatten(2)))
        return torch.addcmul(hidden, gate_2, self.feed_forward(_modulate(hidden, shift_2, scale_2)))


def _zero_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _modulate(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(hidden, hidden.shape[-1:], eps=1e-6), 1 + scale)


def _angles(positions: Tensor, width: int) -> Tensor:
    """(positions, width / 2), at geometrically spaced frequencies."""
    frequencies = torch.exp(-math.log(10_000) * torch.arange(0, width, 2, device=positions.device) / width)
    return positions.float()[:, None] * frequencies


def _rotate(heads: Tensor, rotation: Tensor) -> Tensor:
    """Turns each pair of channels by its angle, whose cosine and sine `rotation` holds."""
    pairs = heads.float().unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # The compiler fuses real arithmetic only.
        (x, y), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        turned = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)
    else:  # One kernel, where the above would be seven.
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(-2).to(heads.dtype)
