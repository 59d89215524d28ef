"""What to train on what: the checks before the first step, and the model that it starts from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...pipeline.dataset.folder import Dataset
from ...recipes.errors import UserError
from ..loader.shard_loader import CACHE_GB, Batch, ShardLoader
from ..models.flow_model import FlowModel
from .checkpoint import RunInfo, load_checkpoint
from .config import Config, differences
from .objective import loss_weights

CALIBRATION_SAMPLES, CALIBRATION_FRAMES = 256, 32
# The keys of a model that shape its training, and not what its weights mean.
TRAINING_ONLY = ("dropout", "infonce_weight", "temperature", "span", "drop_probability")


@dataclass(frozen=True)
class Job:
    config: Config
    data: str | Path
    run: Path
    init_from: Path | None = None
    cache_dir: Path | None = None
    cache_gb: float = CACHE_GB

    @property
    def fields(self) -> list[str]:
        contrast = ["positives", "negatives"] if "infonce" in loss_weights(self.config) else []
        described = ["json"] if self.config.augmentation.equalise_noise_db else []  # It says which are distorted.
        return ["noisy", "clean", *described, *self.config.model.embeddings, *contrast]

    def with_absolute_paths(self) -> "Job":
        """For workers, which have another working directory."""
        data = self.data if "://" in str(self.data) else Path(self.data).absolute()
        init_from, cache_dir = (path and path.expanduser().absolute() for path in (self.init_from, self.cache_dir))
        return replace(self, data=data, run=self.run.absolute(), init_from=init_from, cache_dir=cache_dir)

    def loader(self, split: str, **changes: Any) -> ShardLoader:
        settings = self.config.trainer
        options: dict[str, Any] = {
            "batch_seconds": settings.batch_seconds,
            "batch_samples": settings.batch_samples,
            "seed": self.config.seed,
            "num_workers": settings.loader_workers,
            "fields": self.fields,
            "cache_dir": self.cache_dir,
            "cache_gb": self.cache_gb,
        }
        return ShardLoader(self.data, split, **(options | changes))

    def open_dataset(self) -> Dataset:
        """Refuses a dataset that lacks what the config needs."""
        dataset, model = Dataset(self.data), self.config.model
        if isinstance(dataset.folder, Path) and self.run.resolve().is_relative_to(dataset.folder.resolve()):
            raise UserError(
                f"{self.run} lies inside the dataset {self.data}, which never changes. Choose another --out."
            )
        if model.mel.sample_rate != dataset.sample_rate:
            raise UserError(
                f"model.mel.sample_rate is {model.mel.sample_rate}, but {self.data} is at {dataset.sample_rate} Hz. "
                f"Build at the model's rate, or add --set model.mel.sample_rate={dataset.sample_rate}."
            )
        for kind in model.embeddings:
            if kind not in dataset.description.encoders:
                raise UserError(
                    f"model.{kind} needs {kind} embeddings, and {self.data} has none. "
                    f"Build with embeddings.{kind}, or add --set model.{kind}=null."
                )
        for split in ("train", "valid") if can_validate(dataset) else ("train",):
            for batch in self.loader(split, num_workers=0, rank=0, world_size=1).head(1):
                self.checked(batch)
        return dataset

    def checked(self, batch: Batch) -> Batch:
        """InfoNCE would take zero padding for one more positive or negative."""
        for name, counts in (("positives", batch.positives_lengths), ("negatives", batch.negatives_lengths)):
            if counts is not None and len(counts) and not 0 < counts.min() == counts.max():
                raise UserError(
                    f"InfoNCE needs positives and negatives, and sample {batch.keys[counts.argmin()]} of {self.data} "
                    f"lacks {name}. Build with both under `groups`, or add --set model.speaker.infonce_weight=0."
                )
        return batch

    def describe(self, dataset: Dataset) -> RunInfo:
        index = dataset.index("train", ["level_dbfs", "duration_s"])
        levels = index["level_dbfs"].drop_null().to_numpy()
        return RunInfo(
            config=self.config,
            encoders={kind: dataset.description.encoders[kind].model_dump() for kind in self.config.model.embeddings},
            encoder_level_dbfs=(float(levels.min()), float(levels.max())),
            longest_seconds=float(index["duration_s"].to_numpy().max()),
            dataset_fingerprints=dataset.description.fingerprints,
            step=0,
            total_steps=0,
        )

    def first_model(self, info: RunInfo) -> FlowModel:
        """The same on every rank."""
        torch.manual_seed(self.config.seed)
        model = info.new_model()
        if self.init_from:
            model.load_state_dict(_weights_of(self.init_from, info))
        elif kinds := self.config.model.embeddings:
            _calibrate(model, self.loader("train", fields=kinds, num_workers=0, rank=0, world_size=1))
        return model


def can_validate(dataset: Dataset) -> bool:
    return "valid" in dataset.splits and "clean" in dataset.fields("valid")


def _weights_of(source: Path, info: RunInfo) -> dict[str, Tensor]:
    model, theirs = load_checkpoint(source)
    for key, old, new in differences(theirs.config.model, info.config.model, "model"):
        if not key.endswith(TRAINING_ONLY):
            raise UserError(f"--init-from {source}: its {key} is {old}, and this config's is {new}. Make them agree.")
    for kind, identity in info.encoders.items():
        if identity["fingerprint"] != theirs.encoders[kind]["fingerprint"]:
            raise UserError(
                f"--init-from {source}: it was trained with another {kind} encoder than this dataset's. "
                f"Build with {theirs.encoders[kind]['model']}."
            )
    return model.state_dict()


def _calibrate(model: FlowModel, batches: Iterable[Batch]) -> None:
    """Gives the adapters the statistics of some training samples."""
    semantic: list[Tensor] = []
    speaker: list[Tensor] = []
    for batch in batches:
        if batch.semantic is not None and batch.semantic_lengths is not None:
            for frames, length in zip(batch.semantic, batch.semantic_lengths.tolist(), strict=True):
                semantic.append(frames[torch.linspace(0, length - 1, CALIBRATION_FRAMES).long()])
        if batch.speaker is not None:
            speaker += batch.speaker[:, None]
        if max(len(semantic), len(speaker)) >= CALIBRATION_SAMPLES:
            break
    for adapter, vectors in ((model.semantic, semantic), (model.speaker, speaker)):
        if adapter:
            adapter.calibrate(torch.cat(vectors))
