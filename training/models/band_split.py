"""A backbone that reads the mel as groups of bands: recurrent along time within a group, and dense across groups.

All groups share the recurrent weights, so each frame teaches them many times over. It sees neither x_t nor t, and
gives the mean and variance of the clean mel at once. The flow to that Gaussian is known in closed form.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conditioners import above_floor, is_sounding
from .matching import MATCH_CHANNELS
from .mel import MelConfig
from .settings import MOST_REACH_FRAMES, MOST_WIDTH, Settings, setting

# How far above its floor, on the mel's scale, an untrained network lets half of a band through.
HALF_GAIN_ABOVE_FLOOR = 0.7


@dataclass(frozen=True)
class BandSplitConfig(Settings):
    """The network reads the noisy mel as groups of neighbouring bands, and gives each band a gain from 0 to 1."""

    layers: int = setting(
        3, "Each layer mixes the groups of one moment, and then runs an LSTM along each group.", gt=0, le=64
    )
    width: int = setting(80, "The channels of each group. It must be a multiple of 8.", gt=0, le=MOST_WIDTH // 8)
    group_bands: int = setting(8, "The mel bands in a group. It must be even, and divide `mel.bands`.", gt=0, le=64)
    group_frames: int = setting(4, "The frames that the network takes at a time.", gt=0, le=64)
    floor_reach: int = setting(
        50, "A band's noise floor is its lowest level within this many frames each way.", gt=0, le=MOST_REACH_FRAMES
    )

    def __post_init__(self) -> None:
        if self.width % 8 or self.group_bands % 2:
            raise ValueError(
                f"width ({self.width}) must be a multiple of 8, and group_bands ({self.group_bands}) of 2."
            )


class BandSplit(nn.Module):
    """Hidden states are (strides, batch, groups, width), which both kinds of mixing can take without a copy.

    A stride is `group_frames` frames.
    """

    def __init__(self, config: BandSplitConfig, mel: MelConfig, in_channels: int, voice_width: int = 0) -> None:
        """The last `voice_width` of the `in_channels` are an enrolled voice, which scales and shifts each block.

        The conditions then end with the enrolment's `matches`, which `in_channels` does not count.
        """
        super().__init__()
        width, size, groups = config.width, config.group_bands, mel.bands // config.group_bands
        self.mel, self.config, stride = mel, config, config.group_frames
        # A group also sees the nearer half of each neighbour, and the frames before and after.
        patches = (stride + 2, 2 * size), (stride, size), (1, size // 2)
        self.project = nn.Conv2d(2, width, *patches)
        self.places = nn.Parameter(torch.empty(groups * width).uniform_(-0.2, 0.2))
        self.widths = [mel.bands, in_channels - mel.bands - voice_width, voice_width]
        self.widths.append(MATCH_CHANNELS * mel.bands if voice_width else 0)
        self.others = nn.Linear(self.widths[1], groups * width) if self.widths[1] else None
        self.voice = nn.Linear(voice_width, 2 * config.layers * groups * width) if voice_width else None
        self.match = nn.Conv2d(MATCH_CHANNELS, width, *patches) if voice_width else None
        self.match_slopes = nn.Parameter(torch.zeros(MATCH_CHANNELS)) if voice_width else None
        self.blocks = nn.ModuleList(RecurrentBlock(width, groups) for _ in range(config.layers))
        self.output = nn.Linear(width, 3 * stride * size)
        for layer in filter(None, (self.others, self.voice, self.match, self.output)):
            for weight in layer.parameters():
                nn.init.zeros_(weight)

    def forward(self, conditions: Tensor, is_real: Tensor) -> Tensor:
        """From the noisy mel and any other conditions, to a change in each band, at most 0, and a log-variance."""
        noisy, others, voice, matches = conditions.split(self.widths, dim=-1)
        noisy, stride, frames = noisy.detach(), self.config.group_frames, noisy.shape[1]
        is_real = is_sounding(noisy, is_real, self.mel)
        salience = above_floor(noisy, is_real, self.config.floor_reach) - HALF_GAIN_ABOVE_FLOOR

        def padded(values: Tensor) -> Tensor:
            return F.pad(values * is_real[..., None], (0, 0, 0, -frames % stride))

        features = torch.stack([padded(noisy), padded(salience)], dim=-1)
        hidden = self.project(features.permute(0, 3, 1, 2))
        if self.match:
            matches = padded(matches.detach()).unflatten(2, (-1, MATCH_CHANNELS))
            hidden = hidden + self.match(matches.permute(0, 3, 1, 2))
        hidden = hidden.permute(2, 0, 3, 1)
        shift: Tensor = self.places
        if self.others:
            shift = shift + self.others(F.gelu(padded(others).unflatten(1, (-1, stride)).mean(dim=2).transpose(0, 1)))
        hidden = (hidden + shift.unflatten(-1, hidden.shape[-2:])).contiguous()
        if self.voice:
            scales, shifts = self.voice(voice[:, 0]).unflatten(-1, (2, -1, *hidden.shape[-2:])).permute(1, 2, 0, 3, 4)
        for number, block in enumerate(self.blocks):
            if self.voice:
                hidden = shifts[number].addcmul(hidden, 1 + scales[number])
            hidden = block(hidden, is_real.T[::stride, :, None, None].to(hidden.dtype))
        parts = self.output(_normalise(hidden)).float().unflatten(-1, (3, stride, -1))
        offset, slope, log_variance = parts.permute(3, 1, 0, 4, 2, 5).flatten(4).flatten(2, 3)[:, :, :frames]
        # The salience and the matches carry each harmonic to the output, so the hidden state need not.
        if self.match_slopes is not None:
            offset = offset + (matches[:, :frames] * self.match_slopes).sum(dim=-1)
        change = F.logsigmoid(offset + (1 + slope) * salience) / self.mel.scale
        return torch.cat([change, log_variance], dim=-1)


class RecurrentBlock(nn.Module):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        summary = width // 8
        self.across = nn.Sequential(
            nn.Linear(width, summary),
            nn.Flatten(-2),
            nn.Linear(groups * summary, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, groups * summary),
            nn.Unflatten(-1, (groups, summary)),
            nn.Linear(summary, width),
        )
        # With no bias and no input, an LSTM's state stays zero. So padding does not reach the backward direction.
        self.norm, self.along = nn.LayerNorm(width), nn.LSTM(width, width // 2, bias=False, bidirectional=True)
        self.along_output = nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 3 * width), nn.Linear(3 * width // 2, width)

    def forward(self, hidden: Tensor, is_real: Tensor) -> Tensor:
        hidden = hidden + self.across(_normalise(hidden))
        sequences = (self.norm(hidden) * is_real).flatten(1, 2)
        with torch.autocast("cuda", enabled=False):  # On a GPU it would choose float16, whose gradients underflow.
            states, _ = self.along(sequences.float())
        hidden = hidden + self.along_output(states).view_as(hidden)
        normalised = _normalise(hidden)
        # Two products, since a CPU is slow on the strided halves of one.
        halves = zip(self.expand.weight.chunk(2), self.expand.bias.chunk(2), strict=True)
        gate, value = (F.linear(normalised, *half) for half in halves)
        return hidden + self.contract(F.silu(gate) * value)


def _normalise(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:])
