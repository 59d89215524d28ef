"""A training config: the model, how to fit it, and how to sample from it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import JsonValue, model_validator

from ...common.errors import UserError
from ...recipes.documents import find_document, load_document
from ..loader.shard_loader import MOST_WORKERS
from ..models.flow_model import ModelConfig
from ..models.sampling import SamplingConfig
from ..models.settings import Settings
from .augmentation import AugmentationConfig
from .file_names import CONFIG, MARKER

SHIPPED = Path(__file__).parents[1] / "shipped"
CHECKSUM_START = "# sha256 of the lines below: "


@dataclass(frozen=True)
class TrainerConfig(Settings):
    epochs: int = 20
    steps: int | None = None  # If given, it replaces `epochs`.
    batch_seconds: float = 32.768
    batch_samples: int | None = None  # The most samples in a batch, however short they are.
    accumulation: int = 1  # Batches, on each rank, that make one step.
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 7.5e-5
    warmup_steps: int = 40_000
    weight_decay: float = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    clip_norm: float = 1.0
    time_exponent: float = 1.0  # t is uniform to this power. Above 1, more of training is spent near the noise.
    average_decay: float = 0.999  # Of the weights' moving average. 0 keeps the latest weights.
    compile: bool | None = None  # None: a transformer, on a GPU that can.
    activation_checkpointing: bool = False
    loader_workers: int = 2
    log_every: int = 50
    save_every: int = 5000
    validation_batches: int = 100
    previews: int = 2  # Samples that TensorBoard gets, enhanced, at each save.

    def __post_init__(self) -> None:
        self.require_positive("learning_rate", "clip_norm", "time_exponent")
        self.require_size(10_000, "epochs", "batch_seconds", "accumulation")
        self.require_size(10**9, "steps", "batch_samples", "log_every", "save_every")
        self.require_between(0, 10**9, "warmup_steps", "weight_decay", "validation_batches")
        self.require_between(0, MOST_WORKERS, "loader_workers")
        self.require_between(0, 64, "previews")
        for name, decays in (("betas", self.betas), ("average_decay", [self.average_decay])):
            if not all(0 <= decay < 1 for decay in decays):
                raise ValueError(f"{name} must be at least 0 and below 1.")


@dataclass(frozen=True)
class LossConfig(Settings):
    """Their weights. InfoNCE's is under `model.speaker`."""

    flow: float = 1.0
    waveform: float = 0.0

    def __post_init__(self) -> None:
        self.require_between(0, 1000, "flow", "waveform")
        if not (self.flow or self.waveform):
            raise ValueError("flow and waveform are both 0, so the model would learn nothing. Raise one.")


@dataclass(frozen=True)
class DataConfig(Settings):
    """The loader's options of these names. Validation takes only the crops and the weights."""

    remix: bool = False
    mix: dict[str, JsonValue] | None = None  # Changes to the recipe's keys, for fresh mixtures.
    crop_seconds: float | None = None
    where: str | None = None
    weights: tuple[float, ...] | None = None  # Of the datasets, in their order. Equal by default.

    def __post_init__(self) -> None:
        self.require_between(0.5, 3600, "crop_seconds")
        if self.mix and not self.remix:
            raise ValueError("mix changes fresh mixtures only. Set remix: true, or leave it out.")
        if self.weights is not None and min(self.weights, default=0) <= 0:
            raise ValueError(f"weights must list a number above 0 for each dataset, not {list(self.weights)}.")

    @property
    def changes_audio(self) -> bool:
        """If so, no stored embedding is that of the model's input."""
        return self.remix or self.crop_seconds is not None


@dataclass(frozen=True)
class Config(Settings):
    seed: int = 0
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    losses: LossConfig = field(default_factory=LossConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)

    def __post_init__(self) -> None:
        self.require_between(0, 2**63 - 1, "seed")
        self.sampling.require_fit(self.model)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return _with_crop_moved(given)

    @property
    def runs_encoders(self) -> bool:
        return self.data.changes_audio and bool(self.model.embeddings)


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    path = find_document(name, SHIPPED)
    return load_document(path, Config, overrides, SHIPPED, _verify, lambda document, _: _with_crop_moved(document))


def _with_crop_moved(config: Any) -> Any:
    """Format 2 has `data.crop_seconds` under `augmentation`."""
    match config:
        case {"augmentation": {"crop_seconds": seconds, **others}} if isinstance(data := config.get("data", {}), dict):
            return config | {"augmentation": others, "data": data | {"crop_seconds": seconds}}
    return config


def _verify(path: Path, text: bytes) -> None:
    """Only a run's own config. A copy elsewhere is the user's to edit."""
    has_checksum = path.name == CONFIG and path.with_name(MARKER).exists() and text.startswith(CHECKSUM_START.encode())
    if has_checksum and text != _with_checksum(text.partition(b"\n")[2]):
        raise UserError(
            f"{path} is damaged or was edited: its checksum differs. Restore it, and change keys with --set. "
            "To use it as it is, delete its first line."
        )


def encode_config(config: Config) -> bytes:
    """A run's config.yaml. Cut short, it would still be YAML, with defaults for the lost keys."""
    return _with_checksum(yaml.safe_dump(asdict(config), sort_keys=False).encode())


def _with_checksum(text: bytes) -> bytes:
    return f"{CHECKSUM_START}{hashlib.sha256(text).hexdigest()}\n".encode() + text


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted key and both values, wherever two configs differ."""
    if is_dataclass(old) and type(old) is type(new):
        for name in (key_field.name for key_field in fields(old)):
            yield from differences(getattr(old, name), getattr(new, name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new
