"""A training config: the model, how to fit it, and how to sample from it."""

# ruff: noqa: RUF009  # `setting` makes a field.

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import JsonValue, model_validator

from ...common.errors import UserError
from ...recipes.documents import find_document, load_document
from ..loader.shard_loader import MOST_WORKERS
from ..models.flow_model import ModelConfig
from ..models.sampling import SamplingConfig
from ..models.settings import Settings, setting
from .augmentation import AugmentationConfig
from .file_names import CONFIG, MARKER

SHIPPED = Path(__file__).parents[1] / "shipped"
CHECKSUM_START = "# sha256 of the lines below: "


@dataclass(frozen=True)
class TrainerConfig(Settings):
    """Each training process is a *rank*.

    A step takes `accumulation` batches on every rank, and never spans two epochs.
    """

    epochs: int = setting(20, "The passes over the training split.", gt=0, le=10_000)
    steps: int | None = setting(None, "The number of steps. If it is given, it replaces `epochs`.", gt=0, le=10**9)
    batch_seconds: float = setting(32.768, "The audio in one rank's batch, with its padding.", gt=0, le=10_000)
    batch_samples: int | None = setting(None, "The most samples in a batch, however short they are.", gt=0, le=10**9)
    accumulation: int = setting(
        1,
        "The batches, on each rank, that make one step. A run that continues with another number of ranks may change "
        "it.",
        gt=0,
        le=10_000,
    )
    optimizer: Literal["adamw", "muon"] = setting(
        "adamw",
        "`muon` makes each update of a hidden matrix orthogonal, which learns more in a short run. The other weights "
        "then use AdamW, at the same rate.",
    )
    learning_rate: float = setting(
        7.5e-5, "The peak rate. It rises linearly during the warm-up, and then falls linearly to the last step.", gt=0
    )
    warmup_steps: int = setting(40_000, "The steps that the learning rate takes to reach its peak.", ge=0, le=10**9)
    weight_decay: float = setting(
        0.01, "Each step shrinks the weights by this share, times the learning rate.", ge=0, le=10**9
    )
    betas: tuple[float, float] = setting((0.9, 0.999), "AdamW's two decay rates, each from 0 and under 1.")
    clip_norm: float = setting(1.0, "A gradient with a larger norm is scaled down to this.", gt=0)
    time_exponent: float = setting(
        1.0,
        "The flow's time t is a uniform draw to this power. Above 1, more of training is spent near the noise, where "
        "the clean mel must come from the input.",
        gt=0,
    )
    average_decay: float = setting(
        0.999,
        "The decay, from 0 and under 1, of the weights' moving average, which is what enhancement uses. With 0 it is "
        "the latest weights. It never spans more than about the last tenth of the steps so far.",
    )
    compile: bool | None = setting(
        None,
        "Whether to use `torch.compile` and CUDA graphs, which trade a start of up to a minute for faster steps. Null"
        " means yes for a transformer on a GPU with bfloat16, if Triton, a C compiler and Python's headers are "
        "installed.",
    )
    cpu_bfloat16: bool = setting(
        False,
        "Whether to multiply in bfloat16 on a CPU that has AVX-512 BF16. A GPU of the Ampere generation or later "
        "always does.",
    )
    activation_checkpointing: bool = setting(False, "Saves memory, at the cost of a second forward pass.")
    loader_workers: int = setting(
        2,
        "The threads of each rank that read or mix batches ahead. With 0, nothing is prepared ahead.",
        ge=0,
        le=MOST_WORKERS,
    )
    log_every: int = setting(50, "The steps between two lines of the log.", gt=0, le=10**9)
    save_every: int = setting(5000, "The steps between two saves. Each of these saves also validates.", gt=0, le=10**9)
    validation_batches: int = setting(
        100,
        "The most batches of the `valid` split that a validation scores. With 0 there is none, and no "
        "`best.safetensors`.",
        ge=0,
        le=10**9,
    )
    previews: int = setting(2, "How many enhanced samples TensorBoard gets at each of those saves.", ge=0, le=64)

    def __post_init__(self) -> None:
        for name, decays in (("betas", self.betas), ("average_decay", [self.average_decay])):
            if not all(0 <= decay < 1 for decay in decays):
                raise ValueError(f"{name} must be at least 0 and below 1.")


@dataclass(frozen=True)
class LossConfig(Settings):
    """At least one of these must be above 0. InfoNCE's weight is `model.speaker.infonce_weight`."""

    flow: float = setting(1.0, "The weight of the mean square error of the flow's velocity.", ge=0, le=1000)
    waveform: float = setting(
        0.0,
        "The weight of a loss on what is heard. It compares the target with the audio that one solver step and "
        "`mel-gain` make. With a transformer, it costs a second pass.",
        ge=0,
        le=1000,
    )
    disturbance: float = setting(
        0.0,
        "The weight of how audible that audio's error is, by the model of hearing in PESQ. It forgives a wrong level, "
        "so use it beside another loss.",
        ge=0,
        le=1000,
    )

    def __post_init__(self) -> None:
        if not any(asdict(self).values()):
            raise ValueError("every weight is 0, so the model would learn nothing. Raise one.")


@dataclass(frozen=True)
class DataConfig(Settings):
    """Validation takes only `crop_seconds`, and never remixes, filters or weights its samples."""

    remix: bool = setting(
        False, "Whether every epoch is mixed afresh. The dataset must be built with `shards.remixable`."
    )
    mix: dict[str, JsonValue] | None = setting(None, "Changes to the recipe's `mix` keys, for those fresh mixtures.")
    crop_seconds: float | None = setting(
        None,
        "Cuts longer samples to a random stretch of this length that holds speech. A transformer then enhances in "
        "windows of this length.",
        ge=0.5,
        le=3600,
    )
    where: str | None = setting(None, "A filter on the training samples, such as `language = 'en'`.")
    weights: tuple[float, ...] | None = setting(
        None, "Each dataset's share of an epoch, in the order of `--data`. With null the shares are equal."
    )

    def __post_init__(self) -> None:
        if self.mix and not self.remix:
            raise ValueError("mix changes fresh mixtures only. Set remix: true, or leave it out.")
        if self.weights is not None and min(self.weights, default=0) <= 0:
            raise ValueError(f"weights must list a number above 0 for each dataset, not {list(self.weights)}.")


@dataclass(frozen=True)
class Config(Settings):
    seed: int = setting(
        0, "Decides the first weights, the order of the data and every random draw of training.", ge=0, le=2**63 - 1
    )
    data: DataConfig = setting(DataConfig(), "Which samples the run takes, and how it cuts and mixes them.")
    model: ModelConfig = setting(ModelConfig(), "The network and its conditions.")
    losses: LossConfig = setting(LossConfig(), "The weights of the losses.")
    trainer: TrainerConfig = setting(TrainerConfig(), "The schedule, the batches and the optimiser.")
    augmentation: AugmentationConfig = setting(
        AugmentationConfig(),
        "Random changes to the training audio, which stretch a corpus of few microphones and noises.",
    )
    sampling: SamplingConfig = setting(SamplingConfig(), "How the trained model enhances audio.")

    def __post_init__(self) -> None:
        self.sampling.require_fit(self.model)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return _with_crop_moved(given)

    @property
    def changes_audio(self) -> bool:
        """If so, the stored embeddings are not those of what the model hears."""
        changes_enrolments = self.model.is_personal and self.augmentation.microphone_probability > 0
        return self.data.remix or self.data.crop_seconds is not None or changes_enrolments

    @property
    def runs_encoders(self) -> bool:
        return self.changes_audio and bool(self.model.embeddings)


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
