"""What to train on what: the checks before the first step, and the model that it starts from."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from ...pipeline.dataset.folder import GROUPED_FIELDS, Dataset
from ...recipes.errors import UserError
from ...recipes.fields import values_of
from ...recipes.loading import locate_model
from ...recipes.schema import MixKeys
from ..loader.shard_loader import CACHE_GB, Batch, ShardLoader
from ..models.flow_model import FlowModel
from .checkpoint import RunInfo, load_checkpoint
from .config import Config, differences
from .encoders import BatchEmbedder, Embed, Voices, load_encoders
from .objective import loss_weights

CALIBRATION_SAMPLES, CALIBRATION_FRAMES = 256, 32
BATCHES_TO_FIND_NEGATIVES = 64
ALONE = {"num_workers": 0, "rank": 0, "world_size": 1}  # A loader that gives every rank the same batches.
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
    more_data: tuple[str | Path, ...] = ()  # The other datasets of a blend.
    # For a run that computes its own embeddings: where encoders have moved to, and whose classes it may import.
    models: Mapping[str, str] = field(default_factory=dict)
    trust: tuple[str, ...] = ()

    @property
    def folders(self) -> tuple[str | Path, ...]:
        return self.data, *self.more_data

    @property
    def has_infonce(self) -> bool:
        return "infonce" in loss_weights(self.config)

    @property
    def fields(self) -> list[str]:
        if self.config.data.changes_audio:
            return ["noisy", "clean", "json"]
        contrast = GROUPED_FIELDS if self.has_infonce else ()
        changes_noise = self.config.augmentation.equalise_noise_db or self.config.augmentation.coloured_probability
        described = ["json"] if changes_noise else []  # It says which are distorted.
        return ["noisy", "clean", *described, *self.config.model.embeddings, *contrast]

    def with_absolute_paths(self) -> "Job":
        """For workers, which have another working directory."""
        data, *more = (own if "://" in str(own) else Path(own).absolute() for own in self.folders)
        init_from, cache_dir = (path and path.expanduser().absolute() for path in (self.init_from, self.cache_dir))
        job = replace(self, data=data, more_data=tuple(more), run=self.run.absolute())
        return replace(job, init_from=init_from, cache_dir=cache_dir, models=self._located_models())

    def _located_models(self) -> dict[str, str]:
        listener = self.config.model.listener
        models = {**({"listener": listener.model} if listener else {}), **self.models}
        return {kind: locate_model(str(model), Path.cwd()) for kind, model in models.items()}

    def loader(self, split: str, **changes: Any) -> ShardLoader:
        settings, data = self.config.trainer, self.config.data
        weights = dict(zip(self.folders, data.weights or [1] * len(self.folders), strict=True))
        options: dict[str, Any] = {
            "batch_seconds": settings.batch_seconds,
            "batch_samples": settings.batch_samples,
            "seed": self.config.seed,
            "num_workers": settings.loader_workers,
            "fields": self.fields,
            "cache_dir": self.cache_dir,
            "cache_gb": self.cache_gb,
            "crop_seconds": data.crop_seconds,
        }
        if split == "train":
            options |= {"remix": data.remix, "mix": data.mix, "where": data.where}
        else:
            weights = {folder: own for folder, own in weights.items() if can_validate(Dataset(folder))}
        return ShardLoader(weights if len(weights) > 1 else next(iter(weights)), split, **(options | changes))

    def open_datasets(self) -> list[Dataset]:
        """Refuses data that lacks what the config needs."""
        datasets, weights = list(map(Dataset, self.folders)), self.config.data.weights
        if weights and len(weights) != len(datasets):
            raise UserError(f"data.weights is {list(weights)}, for {len(datasets)} --data. Give one for each.")
        if len(set(self.folders)) < len(datasets):
            raise UserError("--data names a dataset twice. To give it a larger share, set data.weights.")
        for dataset in datasets:
            self._require_fit(dataset, datasets[0])
        loader = self.loader("train", **ALONE)
        if self.config.data.changes_audio and self.has_infonce:
            voices = Voices(datasets)
            if not any(any(voices.negatives(batch)) for batch in loader.head(BATCHES_TO_FIND_NEGATIVES)):
                raise UserError(
                    "With data.remix or data.crop_seconds, InfoNCE takes its negatives from the batch, and batches "
                    "have one speaker each. Make them larger, or add --set model.speaker.infonce_weight=0."
                )
        return datasets

    def _require_fit(self, dataset: Dataset, first: Dataset) -> None:
        model, name, encoders = self.config.model, dataset.folder, dataset.description.encoders
        if isinstance(name, Path) and self.run.resolve().is_relative_to(name.resolve()):
            raise UserError(f"{self.run} lies inside the dataset {name}, which never changes. Choose another --out.")
        if model.mel.sample_rate != dataset.sample_rate:
            raise UserError(
                f"model.mel.sample_rate is {model.mel.sample_rate}, but {name} is at {dataset.sample_rate} Hz. "
                f"Build at the model's rate, or add --set model.mel.sample_rate={dataset.sample_rate}."
            )
        for kind in model.embeddings:
            if kind not in encoders:
                raise UserError(
                    f"model.{kind} needs {kind} embeddings, and {name} has none. "
                    f"Build with embeddings.{kind}, or add --set model.{kind}=null."
                )
            if encoders[kind].fingerprint != first.description.encoders[kind].fingerprint:
                raise UserError(
                    f"{first.folder} and {name} have different {kind} encoders. "
                    f"Build them with the same embeddings.{kind}, or add --set model.{kind}=null."
                )
        for group in GROUPED_FIELDS:
            if group in self.fields and not getattr(dataset.description.recipe.groups, group):
                raise UserError(
                    f"InfoNCE needs positives and negatives, and {name} lacks {group}. "
                    "Build with both under `groups`, or add --set model.speaker.infonce_weight=0."
                )

    def describe(self, *datasets: Dataset) -> RunInfo:
        data, encoders = self.config.data, datasets[0].description.encoders
        index = pa.concat_tables(dataset.index("train", ["level_dbfs", "duration_s"]) for dataset in datasets)
        levels = index["level_dbfs"].drop_null().to_numpy()
        if data.mix and "level_dbfs" in data.mix:
            levels = values_of(MixKeys.model_validate({"level_dbfs": data.mix["level_dbfs"]}).level_dbfs)
        return RunInfo(
            config=self.config,
            encoders={kind: encoders[kind].model_dump() for kind in self.config.model.embeddings},
            encoder_level_dbfs=(float(min(levels)), float(max(levels))),
            longest_seconds=min(float(index["duration_s"].to_numpy().max()), data.crop_seconds or math.inf),
            dataset_fingerprints={
                f"{place}.{name}" if place else name: value
                for place, dataset in enumerate(datasets)
                for name, value in dataset.description.fingerprints.items()
            },
            step=0,
            total_steps=0,
        )

    def embedder(self, datasets: Sequence[Dataset], info: RunInfo, device: torch.device) -> Embed:
        if not self.config.runs_encoders:
            return iter
        encoders = load_encoders(info, self.models, self.trust, device, f"{self.data} was built with")
        return BatchEmbedder(encoders, datasets[0].sample_rate, Voices(datasets) if self.has_infonce else None)

    def first_model(self, info: RunInfo, embed: Embed) -> FlowModel:
        """The same on every rank."""
        torch.manual_seed(self.config.seed)
        model = info.new_model()
        if self.init_from:
            model.load_state_dict(_weights_of(self.init_from, info))
            return model
        if model.listener:
            model.listener.load_whisper(self._located_models()["listener"])
        if kinds := self.config.model.embeddings:
            fields = ["noisy"] if self.config.runs_encoders else kinds
            _calibrate(model, embed(self.loader("train", fields=fields, **ALONE)))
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
