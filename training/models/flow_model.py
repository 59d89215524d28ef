"""The whole model: mel, conditioners and backbone. Its config makes it SS-FMSE, HFMSE, a blend or a one-step model."""

# ruff: noqa: RUF009  # `setting` makes a field.

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .band_split import BandSplit, BandSplitConfig
from .conditioners import (
    Adapter,
    Contrasts,
    SemanticConditioner,
    SemanticConfig,
    SpeakerConditioner,
    SpeakerConfig,
    above_floor,
    info_nce,
    is_sounding,
)
from .dit import DiT, DiTConfig
from .flow import Field, Velocity, flow_loss, gaussian_velocity
from .harmonic import HarmonicConfig, HarmonicEncoder
from .listener import FRONT_END, Listener, ListenerConfig
from .masking import GuidanceConfig, InfillingConfig, Masks
from .matching import PITCHES, enrolment_frames, matches, profile
from .mel import Mel, MelConfig
from .settings import MOST_REACH_FRAMES, Settings, setting

# The spread of the clean mel about the residual head's first guess, and the bounds of its log-variance.
LOG_VARIANCE_START, LOG_VARIANCE_LIMITS = -1.5, (-10.0, 4.0)
EMBEDDING_WEIGHT = 0.5  # Beside an enrolment's profile, which carries over better to new voices.


@dataclass(frozen=True)
class ModelConfig(Settings):
    """A *condition* is something that the network is told about its input. Each optional part is turned off by null."""

    mel: MelConfig = setting(MelConfig(), "The log-mel spectrogram that the model reads and makes.")
    backbone: DiTConfig | None = setting(
        DiTConfig(), "The diffusion transformer. Exactly one of this and `band_split` must be null."
    )
    band_split: BandSplitConfig | None = setting(
        None,
        "The network of `quick`, in the place of `backbone`. It needs `head: residual` and `noisy_mel`, and takes no "
        "`harmonic`, `infilling` or `guidance`.",
    )
    semantic: SemanticConfig | None = setting(
        SemanticConfig(), "A condition made of the dataset's semantic embedding, which tells what is said."
    )
    speaker: SpeakerConfig | None = setting(
        SpeakerConfig(), "A condition made of the dataset's speaker embedding, which tells who speaks."
    )
    listener: ListenerConfig | None = setting(
        None, "A condition made by the first layers of Whisper's encoder, which the model holds frozen."
    )
    head: Literal["plain", "residual"] = setting(
        "plain",
        "With `plain`, the network gives the flow's velocity. With `residual`, it gives a variance and a change to "
        "the noisy mel, or to the harmonic features if there are any. That spares a narrow network from carrying its "
        "input through.",
    )
    noisy_mel: bool = setting(True, "Whether the network sees the noisy mel itself.")
    floor_reach: int | None = setting(
        None,
        "The transformer sees the noisy mel less each band's lowest level within this many frames each way. It needs "
        "`noisy_mel`, and `harmonic` to carry the level.",
        gt=0,
        le=MOST_REACH_FRAMES,
    )
    harmonic: HarmonicConfig | None = setting(
        None, "HFMSE's condition: the noisy mel, weighted by the harmonics of the voice."
    )
    infilling: InfillingConfig | None = setting(
        None, "HFMSE's training task, which is to fill in a hidden span of the clean mel."
    )
    guidance: GuidanceConfig | None = setting(
        None, "Trains for classifier-free guidance, which `sampling.guidance` needs."
    )

    def __post_init__(self) -> None:
        if (self.backbone is None) == (self.band_split is None):
            raise ValueError("give either backbone or band_split, and set the other to null.")
        if self.band_split:
            self._check_band_split(self.band_split)
        if self.listener and self.mel.sample_rate != FRONT_END.sample_rate:
            raise ValueError(f"listener hears only a mel.sample_rate of {FRONT_END.sample_rate}. Set listener: null.")
        if self.floor_reach and not (self.noisy_mel and self.harmonic):
            raise ValueError("floor_reach needs noisy_mel, and harmonic to carry the level. Set floor_reach: null.")
        if self.head == "residual" and not (self.noisy_mel or self.harmonic):
            raise ValueError("head: residual builds on the noisy mel or the harmonic features. Set head: plain.")
        if not (self.noisy_mel or self.harmonic or self.semantic or self.listener):
            raise ValueError("with no noisy_mel, harmonic or semantic, the model cannot hear its input. Turn one on.")

    def _check_band_split(self, band_split: BandSplitConfig) -> None:
        if self.head != "residual" or not self.noisy_mel:
            raise ValueError("band_split turns the noisy mel down. Set head: residual and noisy_mel: true.")
        if unfit := [name for name in ("harmonic", "infilling", "guidance") if getattr(self, name)]:
            raise ValueError(f"{unfit[0]} needs backbone, and not band_split. Set it to null.")
        if self.mel.bands % band_split.group_bands:
            raise ValueError(
                f"mel.bands ({self.mel.bands}) must be a multiple of group_bands ({band_split.group_bands})."
            )

    @property
    def embeddings(self) -> list[str]:
        """The kinds of embedding that the model is conditioned on."""
        return [kind for kind in ("semantic", "speaker") if getattr(self, kind) is not None]

    @property
    def is_personal(self) -> bool:
        """Whether it keeps one enrolled voice."""
        return self.speaker is not None and self.speaker.source == "enrolment"

    @property
    def input_embeddings(self) -> list[str]:
        """Those that are of the noisy input."""
        return [kind for kind in self.embeddings if not (kind == "speaker" and self.is_personal)]


@dataclass(frozen=True)
class Inputs:
    """What the model knows of a batch of noisy clips."""

    mel: Tensor  # (batch, frames, bands)
    mel_lengths: Tensor
    semantic: Tensor | None = None  # (batch, the encoder's frames, width)
    semantic_lengths: Tensor | None = None
    speaker: Tensor | None = None  # (batch, width)
    audio: Tensor | None = None  # (batch, samples), from the mel's first frame on, for the listener
    first_positions: Tensor | None = None  # (batch, 1), for the listener too
    enrolment: Tensor | None = None  # Its `enrolment_frames`.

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
        voice_width = speaker.width if speaker and config.is_personal and config.band_split else 0
        self.profile = Adapter(PITCHES + bands, voice_width) if voice_width else None
        listener = config.listener
        self.listener = Listener(listener) if listener else None
        self.heard = SemanticConditioner(listener.model_width, listener.width) if listener else None
        self.harmonic = HarmonicEncoder(config.harmonic, self.mel) if config.harmonic else None
        mels = 1 + sum(map(bool, (config.noisy_mel, config.infilling, config.harmonic)))  # With x_t.
        in_channels = mels * bands + sum(condition.width for condition in (semantic, speaker, listener) if condition)
        self.backbone: DiT | BandSplit
        if config.band_split:
            self.backbone = BandSplit(config.band_split, config.mel, in_channels - bands, voice_width)
        else:
            assert config.backbone
            self.backbone = DiT(config.backbone, in_channels, bands if config.head == "plain" else 2 * bands)

    def learned_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.named_parameters() if not name.startswith("listener.")}

    def compile_parts(self) -> None:
        """One compilation serves every block and shape. Methods are wrapped, so that the weights keep their names."""
        parts: list[Any] = list(self.backbone.blocks)
        if self.harmonic and self.training:  # Its softmax over pitches is the largest tensor of a step.
            parts.append(self.harmonic)
        for part in parts:
            # torch 2.11's padding of products fixes the first batch's strides in the backward pass.
            part.forward = torch.compile(part.forward, dynamic=True, options={"shape_padding": False})

    def conditions(self, inputs: Inputs, context: Tensor | None = None) -> Tensor:
        """(batch, frames, channels), with the noisy mel first, and the enrolled voice and harmonic features last.

        They do not depend on t, so they are computed once. `context` is what infilling shows of the clean mel.
        """
        channels, num_frames = [inputs.mel] if self.config.noisy_mel else [], inputs.mel.shape[1]
        if self.config.floor_reach:
            sounding = is_sounding(inputs.mel, inputs.is_real, self.config.mel)
            channels = [above_floor(inputs.mel, sounding, self.config.floor_reach)]
        if self.semantic:
            assert inputs.semantic is not None and inputs.semantic_lengths is not None
            channels += [self.semantic.frames(inputs.semantic, inputs.semantic_lengths, inputs.mel_lengths, num_frames)]
        speaker = []
        if self.speaker:
            assert inputs.speaker is not None
            speaker = [self.speaker.frames(inputs.speaker, num_frames)]
        if not self.config.is_personal:
            channels += speaker
        if self.listener and self.heard:
            assert inputs.audio is not None
            # It stops at the last frame's centre, since an inverse STFT is unsteady past that.
            num_samples = (inputs.mel_lengths - 1) * self.config.mel.hop
            states, lengths = self.listener(inputs.audio, num_samples, inputs.first_positions)
            channels += [self.heard.frames(states, lengths, inputs.mel_lengths, num_frames)]
        if self.config.infilling:
            channels += [torch.zeros_like(inputs.mel) if context is None else context]
        if self.profile:
            assert inputs.enrolment is not None
            voice = EMBEDDING_WEIGHT * speaker[0] + self.profile(profile(self.mel, inputs.enrolment))[:, None]
            channels += [voice, matches(self.mel, inputs.mel, inputs.enrolment)]
        elif self.config.is_personal:
            channels += speaker
        if self.harmonic:
            channels += [self.harmonic(inputs.mel, inputs.is_real)]
        return torch.cat(channels, dim=-1)

    def enrolment(self, audio: Tensor | None, lengths: Tensor | None) -> Tensor | None:
        """`Inputs.enrolment`, from zero-padded clips."""
        if not self.profile:
            return None
        assert audio is not None and lengths is not None
        return enrolment_frames(self.mel, audio, lengths)

    def dropped(self, conditions: Tensor) -> Tensor:
        """What the unconditional branch sees."""
        keeps_harmonic = self.harmonic and self.config.guidance and not self.config.guidance.drop_harmonic
        first_kept = conditions.shape[-1] - (self.config.mel.bands if keeps_harmonic else 0)
        return F.pad(conditions[..., first_kept:], (first_kept, 0))

    def velocity(self, conditions: Tensor, is_real: Tensor) -> Velocity:
        """What depends on neither x_t nor t is computed here, once. For `band_split`, that is the whole network."""
        if isinstance(backbone := self.backbone, BandSplit):
            return partial(self._head, backbone(conditions, is_real), conditions)
        scene = backbone.scene(conditions, is_real)
        return lambda x_t, t: self._head(backbone(x_t, scene, backbone.modulations(t)), conditions, x_t, t)

    def guided_field(self, conditions: Tensor, is_real: Tensor, strength: float) -> Field:
        """v + strength (v - v_unconditional), with both branches in one forward pass. All samples share t."""
        if isinstance(backbone := self.backbone, BandSplit):
            fixed = self.velocity(conditions, is_real)
            return lambda times: [partial(fixed, t=t) for t in times.split(1)]  # type: ignore[call-arg]
        if is_guided := bool(strength and self.config.guidance):
            conditions, is_real = torch.cat([conditions, self.dropped(conditions)]), is_real.repeat(2, 1)
        scene = backbone.scene(conditions, is_real)

        def velocity(t: Tensor, modulations: Iterable[Tensor], x_t: Tensor) -> Tensor:
            if not is_guided:
                return self._head(backbone(x_t, scene, modulations), conditions, x_t, t)
            x_t = x_t.repeat(2, 1, 1)
            conditional, unconditional = self._head(backbone(x_t, scene, modulations), conditions, x_t, t).chunk(2)
            return conditional.lerp(unconditional, -strength)

        def at(times: Tensor) -> list[Callable[[Tensor], Tensor]]:
            by_time = zip(*(modulation[:, 0].unbind() for modulation in backbone.modulations(times)), strict=True)
            return [partial(velocity, t, modulations) for t, modulations in zip(times.split(1), by_time, strict=True)]

        return at

    def _head(self, output: Tensor, conditions: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        output = output.float()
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
        listen: Callable[[Tensor], Mapping[str, Tensor]] | None = None,
    ) -> dict[str, Tensor]:
        """`flow` is a mean over the scored frames. The others are means over samples, and come only if asked for.

        `listen` gives each sample's losses on its waveform, from the mel that one solver step makes at temperature 0.
        """
        conditions, is_real = self.conditions(inputs, x_1 * masks.is_shown[..., None]), inputs.is_real
        if self.config.guidance:
            conditions = torch.where(masks.is_dropped[:, None, None], self.dropped(conditions), conditions)
        velocity = self.velocity(conditions, is_real)
        losses = {"flow": flow_loss(velocity, x_0, x_1, t, masks.is_scored)}
        if listen:
            if self.config.infilling or self.config.guidance:  # Enhancement shows no context, and drops nothing.
                velocity = self.velocity(self.conditions(inputs), is_real)
            estimate = velocity(torch.zeros_like(x_0), torch.zeros_like(t))
            with torch.autocast(estimate.device.type, enabled=False):
                losses |= {name: values.mean() for name, values in listen(estimate).items()}
        config = self.config.speaker
        if not (self.speaker and config and config.infonce_weight):
            return losses
        assert contrasts is not None
        anchor, positives, negatives = map(self.speaker, (inputs.speaker, contrasts.positives, contrasts.negatives))
        contrasts = contrasts._replace(positives=positives, negatives=negatives)
        return losses | {"infonce": info_nce(anchor, contrasts, config.temperature)}
