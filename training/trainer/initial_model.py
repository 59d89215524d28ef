"""The model that a new run starts from: another run's, or a seeded one that is calibrated on the data."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from ...common.errors import UserError
from ...common.files import Location
from ..loader.batches import Batch
from ..models.flow_model import FlowModel
from ..models.matching import profile
from .checkpoint import RunInfo, load_checkpoint
from .config import differences
from .encoders import Embed
from .job import ALONE, Job

CALIBRATION_SAMPLES, CALIBRATION_FRAMES = 256, 32
# The keys of a model that shape its training, and not what its weights mean.
TRAINING_ONLY = ("dropout", "infonce_weight", "temperature", "span", "drop_probability")


def initial_model(job: Job, info: RunInfo, embed: Embed) -> FlowModel:
    """The same on every rank."""
    torch.manual_seed(job.config.seed)
    model = info.new_model()
    weights = _weights_of(job.init_from, info) if job.init_from else {}
    if model.listener and not weights:
        model.listener.load_whisper(job.located_models()["listener"])
    if any(f"{kind}.mean" not in weights for kind in job.config.model.embeddings):
        fields = job.config.model.embeddings if not job.config.runs_encoders else ["noisy"]
        loader = job.loader("train", fields=job.fields if model.config.is_personal else fields, **ALONE)
        _calibrate(model, embed(loader))
    model.load_state_dict(model.state_dict() | weights)
    return model


def _weights_of(source: Location, info: RunInfo) -> dict[str, Tensor]:
    """A band-split model may gain an enrolled voice, whose new weights start with no effect."""
    (model, theirs), config = load_checkpoint(source), info.config.model
    if config.band_split and config.is_personal and not theirs.config.model.speaker:
        config = replace(config, speaker=None)
    for key, old, new in differences(theirs.config.model, config, "model"):
        if not key.endswith(TRAINING_ONLY):
            raise UserError(f"--init-from {source}: its {key} is {old}, and this config's is {new}. Make them agree.")
    for kind, identity in theirs.encoders.items():
        if identity["fingerprint"] != info.encoders[kind]["fingerprint"]:
            raise UserError(
                f"--init-from {source}: it was trained with another {kind} encoder than this dataset's. "
                f"Build with {identity['model']}."
            )
    return model.state_dict()


def _calibrate(model: FlowModel, batches: Iterable[Batch]) -> None:
    """Gives the adapters the statistics of some training samples."""
    semantic: list[Tensor] = []
    speaker: list[Tensor] = []
    profiles: list[Tensor] = []
    for batch in batches:
        if batch.semantic is not None and batch.semantic_lengths is not None:
            for frames, length in zip(batch.semantic, batch.semantic_lengths.tolist(), strict=True):
                semantic.append(frames[torch.linspace(0, length - 1, CALIBRATION_FRAMES).long()])
        if batch.speaker is not None:
            speaker += batch.speaker[:, None]
        if (enrolment := model.enrolment(batch.enrolment, batch.enrolment_lengths)) is not None:
            profiles.append(profile(model.mel, enrolment))
        if max(len(semantic), len(speaker)) >= CALIBRATION_SAMPLES:
            break
    for adapter, vectors in ((model.semantic, semantic), (model.speaker, speaker), (model.profile, profiles)):
        if adapter:
            adapter.calibrate(torch.cat(vectors))
