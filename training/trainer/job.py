"""What to train on what, and the loaders that this asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...common.files import Location
from ...pipeline.dataset.folder import GROUPED_FIELDS, Dataset
from ...recipes.loading import locate_model
from ..loader.shard_loader import CACHE_GB, ShardLoader
from .config import Config
from .objective import loss_weights

ALONE = {"num_workers": 0, "rank": 0, "world_size": 1}  # A loader that gives every rank the same batches.


@dataclass(frozen=True)
class Job:
    config: Config
    data: str | Path
    run: Location
    init_from: Location | None = None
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
        enrolled = ["enrolment_speaker"] if self.config.model.is_personal else []
        if enrolled and (self.config.model.band_split or self.config.changes_audio):
            enrolled.append("enrolment")
        if self.config.changes_audio:
            return ["noisy", "clean", "json", *enrolled]
        contrast = GROUPED_FIELDS if self.has_infonce else ()
        changes_noise = self.config.augmentation.equalise_noise_db or self.config.augmentation.coloured_probability
        described = ["json"] if changes_noise else []  # It says which are distorted.
        return ["noisy", "clean", *described, *self.config.model.input_embeddings, *enrolled, *contrast]

    def with_absolute_paths(self) -> "Job":
        """For workers, which have another working directory."""
        data, *more = (folder if "://" in str(folder) else Path(folder).absolute() for folder in self.folders)
        init_from = self.init_from and self.init_from.expanduser().absolute()
        cache_dir = self.cache_dir and self.cache_dir.expanduser().absolute()
        job = replace(self, data=data, more_data=tuple(more), run=self.run.absolute())
        return replace(job, init_from=init_from, cache_dir=cache_dir, models=self.located_models())

    def located_models(self) -> dict[str, str]:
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
            weights = {folder: weight for folder, weight in weights.items() if can_validate(Dataset(folder))}
        return ShardLoader(weights if len(weights) > 1 else next(iter(weights)), split, **(options | changes))


def can_validate(dataset: Dataset) -> bool:
    return "valid" in dataset.splits and "clean" in dataset.fields("valid")
