"""The steps of enhancement that are traced. The model and the vocoder in them are the ones that `Enhancer` runs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...recipes.schema import SHORTEST_SECONDS
from ..enhancer.recordings import LEAST_OFFSET, SHORTEST_MUTE_SAMPLES
from ..models.attenuation import input_share, vocode_within_limit
from ..models.flow_model import FlowModel, Inputs
from ..models.mel import Mel
from ..models.sampling import SamplingConfig, generate
from ..models.vocoders import MelGain


class Level(nn.Module):
    """From a channel to what the model hears, the gain that it was given, and the offset that the result keeps."""

    def __init__(self, mel: Mel, sampling: SamplingConfig) -> None:
        super().__init__()
        self.mel, self.share = mel, input_share(sampling.max_attenuation_db)

    def forward(self, audio: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        size = SHORTEST_MUTE_SAMPLES
        starts_mute = F.max_pool1d(F.pad(audio.abs(), (0, size - 1))[None], size, 1) == 0
        is_live = 1 - F.max_pool1d(F.pad(starts_mute.float(), (size - 1, 0)), size, 1)[0]
        count, total, energy = is_live.double().sum(), audio.double().sum(), audio.double().square().sum()
        is_long = count >= SHORTEST_SECONDS * self.mel.config.sample_rate
        has_offset = is_long & (total**2 > LEAST_OFFSET**2 * energy * count)
        offset = torch.where(has_offset, total / count, 0).float() * is_live
        gain = self.mel.level_gain((audio - offset)[None], count.clamp_min(1))[0]
        return gain * (audio - offset), gain, self.share * offset


class Solve(nn.Module):
    """The clean mel of some `frames` of an `excerpt`. `audio` is the excerpt from the first of them on."""

    def __init__(
        self, model: FlowModel, sampling: SamplingConfig, speaker: Tensor | None, enrolment: Tensor | None
    ) -> None:
        super().__init__()
        self.model, self.sampling, self.speaker, self.enrolment = model, sampling, speaker, enrolment

    def forward(self, excerpt: Tensor, frames: Tensor, audio: Tensor) -> Tensor:
        mel = self.model.mel(excerpt[None]).index_select(1, frames)
        lengths = torch.full((1,), frames.shape[0], dtype=torch.long)  # torch 2.11 would export it as a float.
        inputs = Inputs(mel, lengths, speaker=self.speaker, audio=audio[None], enrolment=self.enrolment)
        conditions = self.model.conditions(inputs)
        return generate(self.model, conditions, inputs.is_real, torch.zeros_like(mel), self.sampling)[0]


class Vocode(nn.Module):
    def __init__(self, mel: Mel, sampling: SamplingConfig) -> None:
        super().__init__()
        self.mel, self.share = mel, input_share(sampling.max_attenuation_db)

    def forward(self, generated: Tensor, excerpt: Tensor) -> Tensor:
        return vocode_within_limit(MelGain(self.mel, ""), generated[None], excerpt[None], self.share)[0]
