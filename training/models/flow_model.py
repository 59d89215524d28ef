"""The whole model: mel, conditioners and backbone. With both conditioners it is SS-FMSE."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn

from .conditioners import SemanticConditioner, SemanticConfig, SpeakerConditioner, SpeakerConfig, info_nce
from .dit import DiT, DiTConfig
from .flow import flow_loss, gaussian_velocity
from .mel import Mel, MelConfig
from .settings import Settings

# The spread of the clean mel about the residual head's first guess, and the bounds of its log-variance.
LOG_VARIANCE_START, LOG_VARIANCE_LIMITS = -1.5, (-10.0, 4.0)


@dataclass(frozen=True)
class ModelConfig(Settings):
    mel: MelConfig = field(default_factory=MelConfig)
    backbone: DiTConfig = field(default_factory=DiTConfig)
    semantic: SemanticConfig | None = field(default_factory=SemanticConfig)
    speaker: SpeakerConfig | None = field(default_factory=SpeakerConfig)
    # plain: the backbone's output is the velocity. residual: it is a change to the noisy mel and a variance, from
    # which the velocity follows. That spares a narrow backbone from carrying x_t and the noisy mel through.
    head: Literal["plain", "residual"] = "plain"

    @property
    def embeddings(self) -> list[str]:
        """The kinds of embedding that the model is conditioned on."""
        return [kind for kind in ("semantic", "speaker") if getattr(self, kind) is not None]


@dataclass(frozen=True)
class Inputs:
    """What the model knows of a batch of noisy clips."""

    mel: Tensor  # (batch, frames, bands)
    mel_lengths: Tensor
    semantic: Tensor | None = None  # (batch, the encoder's frames, width)
    semantic_lengths: Tensor | None = None
    speaker: Tensor | None = None  # (batch, width)

    @property
    def is_real(self) -> Tensor:
        return torch.arange(self.mel.shape[1], device=self.mel.device) < self.mel_lengths[:, None]


class FlowModel(nn.Module):
    def __init__(self, config: ModelConfig, embedding_widths: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        self.mel = Mel(config.mel)
        semantic, speaker, bands = config.semantic, config.speaker, config.mel.bands
        self.semantic = SemanticConditioner(embedding_widths["semantic"], semantic.width) if semantic else None
        self.speaker = SpeakerConditioner(embedding_widths["speaker"], speaker.width) if speaker else None
        in_channels = 2 * bands + sum(own.width for own in (semantic, speaker) if own)
        self.backbone = DiT(config.backbone, in_channels, bands if config.head == "plain" else 2 * bands)

    def conditions(self, inputs: Inputs) -> Tensor:
        """(batch, frames, channels), with the noisy mel first. It does not depend on t, so it is computed once."""
        channels, num_frames = [inputs.mel], inputs.mel.shape[1]
        if self.semantic:
            assert inputs.semantic is not None and inputs.semantic_lengths is not None
            channels += [self.semantic.frames(inputs.semantic, inputs.semantic_lengths, inputs.mel_lengths, num_frames)]
        if self.speaker:
            assert inputs.speaker is not None
            channels += [self.speaker.frames(inputs.speaker, num_frames)]
        return torch.cat(channels, dim=-1)

    def velocity(self, x_t: Tensor, t: Tensor, conditions: Tensor, is_real: Tensor) -> Tensor:
        output = self.backbone(torch.cat([x_t, conditions], dim=-1), t, is_real).float()
        if self.config.head == "plain":
            return output
        change, log_variance = output.chunk(2, dim=-1)
        variance = (log_variance + LOG_VARIANCE_START).clamp(*LOG_VARIANCE_LIMITS).exp()
        return gaussian_velocity(x_t, t, conditions[..., : x_t.shape[-1]] + change, variance)

    def losses(
        self, inputs: Inputs, x_0: Tensor, x_1: Tensor, t: Tensor, positives: Tensor | None, negatives: Tensor | None
    ) -> dict[str, Tensor]:
        """`loss`, which training lowers, and its parts."""
        conditions, is_real = self.conditions(inputs), inputs.is_real
        flow = flow_loss(lambda x_t, t: self.velocity(x_t, t, conditions, is_real), x_0, x_1, t, is_real)
        config = self.config.speaker
        if not (self.speaker and config and config.infonce_weight):
            return {"loss": flow, "flow": flow}
        anchor, positives, negatives = map(self.speaker, (inputs.speaker, positives, negatives))
        contrast = info_nce(anchor, positives, negatives, config.temperature)
        return {"loss": torch.lerp(flow, contrast, config.infonce_weight), "flow": flow, "infonce": contrast}
