"""The whole model: mel, conditioners and backbone. Its config makes it SS-FMSE, HFMSE or a blend of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .conditioners import (
    Contrasts,
    SemanticConditioner,
    SemanticConfig,
    SpeakerConditioner,
    SpeakerConfig,
    above_floor,
    info_nce,
)
from .dit import DiT, DiTConfig, Scene
from .flow import Field, flow_loss, gaussian_velocity
from .harmonic import HarmonicConfig, HarmonicEncoder
from .masking import GuidanceConfig, InfillingConfig, Masks
from .mel import Mel, MelConfig
from .settings import MOST_REACH_FRAMES, Settings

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
    # The harmonic features, if there are any, stand in for the noisy mel there, since guidance leaves them.
    head: Literal["plain", "residual"] = "plain"
    noisy_mel: bool = True  # Whether the backbone sees it directly.
    floor_reach: int | None = None  # In frames. With it, the backbone sees the noisy mel relative to its noise floor.
    harmonic: HarmonicConfig | None = None
    infilling: InfillingConfig | None = None
    guidance: GuidanceConfig | None = None

    def __post_init__(self) -> None:
        self.require_size(MOST_REACH_FRAMES, "floor_reach")
        if self.floor_reach and not (self.noisy_mel and self.harmonic):
            raise ValueError("floor_reach needs noisy_mel, and harmonic to carry the level. Set floor_reach: null.")
        if self.head == "residual" and not (self.noisy_mel or self.harmonic):
            raise ValueError("head: residual builds on the noisy mel or the harmonic features. Set head: plain.")
        if not (self.noisy_mel or self.harmonic or self.semantic):
            raise ValueError("with no noisy_mel, harmonic or semantic, the model cannot hear its input. Turn one on.")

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
        self.harmonic = HarmonicEncoder(config.harmonic, self.mel) if config.harmonic else None
        mels = 1 + sum(map(bool, (config.noisy_mel, config.infilling, config.harmonic)))  # With x_t.
        in_channels = mels * bands + sum(own.width for own in (semantic, speaker) if own)
        self.backbone = DiT(config.backbone, in_channels, bands if config.head == "plain" else 2 * bands)

    def conditions(self, inputs: Inputs, context: Tensor | None = None) -> Tensor:
        """(batch, frames, channels), with the noisy mel first and the harmonic features last.

        They do not depend on t, so they are computed once. `context` is what infilling shows of the clean mel.
        """
        channels, num_frames = [inputs.mel] if self.config.noisy_mel else [], inputs.mel.shape[1]
        if self.config.floor_reach:
            channels = [above_floor(inputs.mel, inputs.is_real, self.config.floor_reach)]
        if self.semantic:
            assert inputs.semantic is not None and inputs.semantic_lengths is not None
            channels += [self.semantic.frames(inputs.semantic, inputs.semantic_lengths, inputs.mel_lengths, num_frames)]
        if self.speaker:
            assert inputs.speaker is not None
            channels += [self.speaker.frames(inputs.speaker, num_frames)]
        if self.config.infilling:
            channels += [torch.zeros_like(inputs.mel) if context is None else context]
        if self.harmonic:
            channels += [self.harmonic(inputs.mel, inputs.is_real)]
        return torch.cat(channels, dim=-1)

    def dropped(self, conditions: Tensor) -> Tensor:
        """What the unconditional branch sees."""
        keeps_harmonic = self.harmonic and self.config.guidance and not self.config.guidance.drop_harmonic
        first_kept = conditions.shape[-1] - (self.config.mel.bands if keeps_harmonic else 0)
        return F.pad(conditions[..., first_kept:], (first_kept, 0))

    def velocity(self, x_t: Tensor, t: Tensor, conditions: Tensor, is_real: Tensor) -> Tensor:
        """t is (batch,), or (1,) if all share it."""
        scene = self.backbone.scene(conditions, is_real)
        return self._velocity(x_t, t, conditions, scene, self.backbone.modulations(t))

    def guided_field(self, conditions: Tensor, is_real: Tensor, strength: float) -> Field:
        """v + strength (v - v_unconditional), with both branches in one forward pass. All samples share t."""
        if is_guided := bool(strength and self.config.guidance):
            conditions, is_real = torch.cat([conditions, self.dropped(conditions)]), is_real.repeat(2, 1)
        scene = self.backbone.scene(conditions, is_real)

        def velocity(t: Tensor, modulations: Iterable[Tensor], x_t: Tensor) -> Tensor:
            if not is_guided:
                return self._velocity(x_t, t, conditions, scene, modulations)
            conditional, unconditional = self._velocity(x_t.repeat(2, 1, 1), t, conditions, scene, modulations).chunk(2)
            return conditional.lerp(unconditional, -strength)

        def at(times: Tensor) -> list[Callable[[Tensor], Tensor]]:
            by_time = zip(*(own[:, 0].unbind() for own in self.backbone.modulations(times)), strict=True)
            return [partial(velocity, t, own) for t, own in zip(times.split(1), by_time, strict=True)]

        return at

    def _velocity(
        self, x_t: Tensor, t: Tensor, conditions: Tensor, scene: Scene, modulations: Iterable[Tensor]
    ) -> Tensor:
        output = self.backbone(x_t, scene, modulations).float()
        if self.config.head == "plain":
            return output
        change, log_variance = output.chunk(2, dim=-1)
        variance = (log_variance + LOG_VARIANCE_START).clamp(*LOG_VARIANCE_LIMITS).exp()
        bands = x_t.shape[-1]
        guess = conditions[..., -bands:] if self.harmonic else conditions[..., :bands]
        return gaussian_velocity(x_t, t, guess + change, variance)

    def losses(
        self,
        inputs: Inputs,
        x_0: Tensor,
        x_1: Tensor,
        t: Tensor,
        masks: Masks,
        contrasts: Contrasts | None = None,
    ) -> dict[str, Tensor]:
        """`flow`, a mean over the scored frames, and if the config asks for it `infonce`, a mean over samples."""
        conditions, is_real = self.conditions(inputs, x_1 * masks.is_shown[..., None]), inputs.is_real
        if self.config.guidance:
            conditions = torch.where(masks.is_dropped[:, None, None], self.dropped(conditions), conditions)
        flow = flow_loss(lambda x_t, t: self.velocity(x_t, t, conditions, is_real), x_0, x_1, t, masks.is_scored)
        config = self.config.speaker
        if not (self.speaker and config and config.infonce_weight):
            return {"flow": flow}
        assert contrasts is not None
        anchor, positives, negatives = map(self.speaker, (inputs.speaker, contrasts.positives, contrasts.negatives))
        contrasts = contrasts._replace(positives=positives, negatives=negatives)
        return {"flow": flow, "infonce": info_nce(anchor, contrasts, config.temperature)}
