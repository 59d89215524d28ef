"""A training config: the model, how to fit it, and how to sample from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from ..recipes.documents import find_document, load_document
from .augmentation import AugmentationConfig
from .models.flow_model import ModelConfig
from .models.settings import Settings
from .sampling import SamplingConfig

SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class TrainerConfig(Settings):
    epochs: int = 20
    steps: int | None = None  # If given, it replaces `epochs`.
    batch_seconds: float = 32.768
    batch_samples: int | None = None  # The most samples in a batch, however short they are.
    accumulation: int = 1  # Batches, on each rank, that make one step.
    learning_rate: float = 7.5e-5
    warmup_steps: int = 40_000
    weight_decay: float = 0.01
    betas: tuple[float, float] = (0.9, 0.999)
    clip_norm: float = 1.0
    time_exponent: float = 1.0  # t is uniform to this power. Above 1, more of training is spent near the noise.
    average_decay: float = 0.999  # Of the weights' moving average. 0 keeps the latest weights.
    compile: bool = False
    activation_checkpointing: bool = False
    loader_workers: int = 2
    log_every: int = 50
    save_every: int = 5000
    validation_batches: int = 100
    previews: int = 2  # Samples that TensorBoard gets, enhanced, at each save.

    def __post_init__(self) -> None:
        self.require_positive("epochs", "steps", "batch_seconds", "learning_rate", "clip_norm", "save_every")
        self.require_positive("batch_samples", "accumulation", "time_exponent", "log_every")
        self.require_between(0, 10**9, "warmup_steps", "weight_decay", "loader_workers", "validation_batches")
        self.require_between(0, 64, "previews")
        for name, decays in (("betas", self.betas), ("average_decay", [self.average_decay])):
            if not all(0 <= decay < 1 for decay in decays):
                raise ValueError(f"{name} must be at least 0 and below 1.")


@dataclass(frozen=True)
class Config(Settings):
    seed: int = 0
    model: ModelConfig = field(default_factory=ModelConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)

    def __post_init__(self) -> None:
        self.require_between(0, 2**63 - 1, "seed")
        self.sampling.require_fit(self.model)


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    return load_document(find_document(name, SHIPPED), Config, overrides, SHIPPED)


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The dotted key and both values, wherever two configs differ."""
    if is_dataclass(old) and type(old) is type(new):
        for name in (own.name for own in fields(old)):
            yield from differences(getattr(old, name), getattr(new, name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new
