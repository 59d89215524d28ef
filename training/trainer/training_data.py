"""A job's data, opened: its loaders, the encoders that complete their batches, and what a checkpoint says of it."""

import math
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import torch

from ...pipeline.dataset.folder import Dataset
from ...recipes.fields import values_of
from ...recipes.schema import MixKeys
from ..loader.shard_loader import ShardLoader
from .checkpoint import RunInfo
from .data_checks import checked_datasets
from .encoders import BatchEmbedder, Embed, Voices, load_encoders, with_enrolled_speaker
from .job import Job, can_validate


@dataclass(frozen=True)
class TrainingData:
    datasets: list[Dataset]
    info: RunInfo  # Of a run on them that has taken no step.
    embed: Embed
    embed_augmented: Embed  # For the steps, and not for validation.
    train: ShardLoader
    valid: ShardLoader | None


def open_data(job: Job, device: torch.device) -> TrainingData:
    datasets = checked_datasets(job)
    info = describe_run(job, *datasets)
    embed: Embed = with_enrolled_speaker if job.config.model.is_personal else iter
    augmented = embed
    if job.config.runs_encoders:
        encoders = load_encoders(info, job.models, job.trust, device, f"{job.data} was built with")
        embed = BatchEmbedder(encoders, datasets[0].sample_rate, Voices(datasets) if job.has_infonce else None)
        augmented = partial(embed, microphone_probability=job.config.augmentation.microphone_probability)
    train = job.loader("train", pin_memory=device.type == "cuda")
    # Seed 0, so that runs with different seeds are scored on the same samples.
    valid = job.loader("valid", seed=0) if any(map(can_validate, datasets)) else None
    return TrainingData(datasets, info, embed, augmented, train, valid)


def describe_run(job: Job, *datasets: Dataset) -> RunInfo:
    data, encoders = job.config.data, datasets[0].description.encoders
    index = pa.concat_tables(dataset.index("train", ["level_dbfs", "duration_s"]) for dataset in datasets)
    levels = index["level_dbfs"].drop_null().to_numpy()
    if data.mix and "level_dbfs" in data.mix:
        levels = values_of(MixKeys.model_validate({"level_dbfs": data.mix["level_dbfs"]}).level_dbfs)
    return RunInfo(
        config=job.config,
        encoders={kind: encoders[kind].model_dump() for kind in job.config.model.embeddings},
        encoder_level_dbfs=(float(min(levels)), float(max(levels))),
        longest_seconds=min(float(index["duration_s"].to_numpy().max()), data.crop_seconds or math.inf),
        dataset_fingerprints={
            f"{number}.{name}" if number else name: value
            for number, dataset in enumerate(datasets)
            for name, value in dataset.description.fingerprints.items()
        },
        step=0,
        total_steps=0,
    )
