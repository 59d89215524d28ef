"""Conditioners: each turns a stored embedding, or the noisy mel, into channels at the mel's frame rate."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .mel import MelConfig
from .settings import MOST_WIDTH, Settings, setting

FLOOR_SMOOTHING_FRAMES = 7
SILENCE_MAGNITUDE = 1e-4  # Of a frame's loudest band: about 65 dB under white noise at the model's level.
PADDING_LOGIT = -1e9  # Finite, so that a row of nothing else has a gradient of 0 and not NaN.


@dataclass(frozen=True)
class SemanticConfig(Settings):
    """The embedding goes through one linear layer, and is stretched over the sample's frames."""

    width: int = setting(
        512, "The channels of the condition. The embedding's width comes from the dataset.", gt=0, le=MOST_WIDTH
    )


@dataclass(frozen=True)
class SpeakerConfig(Settings):
    """The embedding goes through one linear layer, and is repeated over the sample's frames."""

    width: int = setting(
        256, "The channels of the condition. The embedding's width comes from the dataset.", gt=0, le=MOST_WIDTH
    )
    infonce_weight: float = setting(
        0.1,
        "The weight of the InfoNCE loss, which teaches that layer to ignore noise. The flow loss is scaled by 1 minus"
        " this.",
        ge=0,
        le=0.99,
    )
    temperature: float = setting(0.1, "InfoNCE divides its cosines by this.", gt=0)
    source: Literal["input", "enrolment"] = setting(
        "input",
        "`input` embeds the noisy input. `enrolment` embeds a clean clip of the one voice to keep, and needs a "
        "dataset with enrolments.",
    )


class Adapter(nn.Module):
    """One linear layer. Its input is standardised by fixed statistics, since encoders differ widely in scale."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_width, out_width)
        self.register_buffer("mean", torch.zeros(in_width))
        self.register_buffer("deviation", torch.ones(in_width))

    def calibrate(self, vectors: Tensor) -> None:
        vectors = vectors.float()
        deviation = vectors.std(dim=0, correction=0)
        self.mean.copy_(vectors.mean(dim=0))
        if deviation.any():
            # A channel that barely moved in training must not be blown up when it does move.
            self.deviation.copy_(deviation.clamp_min(deviation.mean()))

    def forward(self, vectors: Tensor) -> Tensor:
        return self.linear((vectors.float() - self.mean) / self.deviation)


class SemanticConditioner(Adapter):
    def frames(self, embeddings: Tensor, lengths: Tensor, mel_lengths: Tensor, num_frames: int) -> Tensor:
        """Projects, then stretches each sample over its own length: (batch, num_frames, width)."""
        projected, frames = self(embeddings), torch.arange(num_frames, device=embeddings.device)
        last = lengths[:, None] - 1
        places = ((frames + 0.5) * (lengths / mel_lengths)[:, None] - 0.5).clamp_min(0).minimum(last)
        before, after = (
            projected.take_along_dim(index[..., None], dim=1).float()
            for index in (places.long(), (places.long() + 1).minimum(last))
        )
        return torch.lerp(before, after, places.frac()[..., None]) * (frames < mel_lengths[:, None])[..., None]


class SpeakerConditioner(Adapter):
    def frames(self, embeddings: Tensor, num_frames: int) -> Tensor:
        return self(embeddings)[:, None].expand(-1, num_frames, -1)


def is_sounding(mel: Tensor, is_real: Tensor, config: MelConfig) -> Tensor:
    """Without the frames that are centred in silence, which would pass for the noise's floor."""
    is_silent = (mel.amax(dim=-1) < (math.log(SILENCE_MAGNITUDE) - config.mean) / config.scale) & is_real
    reach = config.reach_frames // 2  # A frame is silent only if its whole window is.
    return is_real & (F.max_pool1d(is_silent[:, None].to(mel.dtype), 2 * reach + 1, 1, reach)[:, 0] == 0)


def above_floor(mel: Tensor, is_real: Tensor, reach: int) -> Tensor:
    """How far each band lies above its lowest smoothed value within `reach` frames, which is mostly the noise's."""
    is_real, size = is_real[:, None], FLOOR_SMOOTHING_FRAMES
    total, weight = (F.avg_pool1d(frames, size, 1, size // 2) for frames in (mel.mT * is_real, is_real.to(mel.dtype)))
    floor = -F.max_pool1d(torch.where(is_real, -total / weight, -torch.inf), 2 * reach + 1, 1, reach)
    return torch.where(is_real, mel.mT - floor, 0).mT


class Contrasts(NamedTuple):
    """Embeddings, (batch, count, width), and how many of each row are not padding."""

    positives: Tensor
    negatives: Tensor
    num_positives: Tensor
    num_negatives: Tensor

    @property
    def is_scored(self) -> Tensor:
        """Noise alone has no voice to contrast."""
        return (self.num_positives > 0) & (self.num_negatives > 0)


def info_nce(anchor: Tensor, contrasts: Contrasts, temperature: float) -> Tensor:
    """-log(sum over positives / sum over all), as a mean over the scored samples. anchor is (batch, width)."""

    def log_sum(others: Tensor, counts: Tensor) -> Tensor:
        logits = F.cosine_similarity(anchor[:, None].float(), others.float(), dim=-1) / temperature
        logits = F.pad(logits, (0, 1))  # A batch of noise alone has no column.
        is_real = torch.arange(logits.shape[1], device=logits.device) < counts[:, None]
        return logits.where(is_real, PADDING_LOGIT).logsumexp(dim=1)

    near = log_sum(contrasts.positives, contrasts.num_positives)
    far = log_sum(contrasts.negatives, contrasts.num_negatives)
    # log(1 + far / near). As a difference of two logs, a small loss would be mostly rounding.
    return F.softplus(far - near).where(contrasts.is_scored, 0).sum() / contrasts.is_scored.sum().clamp_min(1)
