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
from ..models.settings import Settings, bounded
from .augmentation import AugmentationConfig
from .file_names import CONFIG, MARKER

SHIPPED = Path(__file__).parents[1] / "shipped"
CHECKSUM_START = "# sha256 of the lines below: "


@dataclass(frozen=True)
class TrainerConfig(Settings):
    epochs: int = bounded(20, gt=0, le=10_000)
    steps: int | None = bounded(None, gt=0, le=10**9)  # If given, it replaces `epochs`.
    batch_seconds: float = bounded(32.768, gt=0, le=10_000)
    batch_samples: int | None = bounded(None, gt=0, le=10**9)  # The most samples in a batch, however short they are.
    accumulation: int = bounded(1, gt=0, le=10_000)  # Batches, on each rank, that make one step.
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = bounded(7.5e-5, gt=0)
    warmup_steps: int = bounded(40_000, ge=0, le=10**9)
    weight_decay: float = bounded(0.01, ge=0, le=10**9)
    betas: tuple[float, float] = (0.9, 0.999)
    clip_norm: float = bounded(1.0, gt=0)
    # t is uniform to this power. Above 1, more of training is spent near the noise.
    time_exponent: float = bounded(1.0, gt=0)
    average_decay: float = 0.999  # Of the weights' moving average. 0 keeps the latest weights.
    compile: bool | None = None  # None: a transformer, on a GPU that can.
    cpu_bfloat16: bool = False  # Multiply in bfloat16 on a CPU that has it, as on a GPU.
    activation_checkpointing: bool = False
    loader_workers: int = bounded(2, ge=0, le=MOST_WORKERS)
    log_every: int = bounded(50, gt=0, le=10**9)
    save_every: int = bounded(5000, gt=0, le=10**9)
    validation_batches: int = bounded(100, ge=0, le=10**9)
    previews: int = bounded(2, ge=0, le=64)  # Samples that TensorBoard gets, enhanced, at each save.

    def __post_init__(self) -> None:
        for name, decays in (("betas", self.betas), ("average_decay", [self.average_decay])):
            if not all(0 <= decay < 1 for decay in decays):
                raise ValueError(f"{name} must be at least 0 and below 1.")


@dataclass(frozen=True)
class LossConfig(Settings):
    """Their weights. InfoNCE's is under `model.speaker`."""

    flow: float = bounded(1.0, ge=0, le=1000)
    waveform: float = bounded(0.0, ge=0, le=1000)

    def __post_init__(self) -> None:
        if not (self.flow or self.waveform):
            raise ValueError("flow and waveform are both 0, so the model would learn nothing. Raise one.")


@dataclass(frozen=True)
class DataConfig(Settings):
    """The loader's options of these names. Validation takes only the crops and the weights."""

    remix: bool = False
    mix: dict[str, JsonValue] | None = None  # Changes to the recipe's keys, for fresh mixtures.
    crop_seconds: float | None = bounded(None, ge=0.5, le=3600)
    where: str | None = None
    weights: tuple[float, ...] | None = None  # Of the datasets, in their order. Equal by default.

    def __post_init__(self) -> None:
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
    seed: int = bounded(0, ge=0, le=2**63 - 1)
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    losses: LossConfig = field(default_factory=LossConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)

    def __post_init__(self) -> None:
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
