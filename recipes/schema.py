"""The recipe: its keys, their defaults and their limits."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from .corpora import Source
from .fields import Name, Range, Section

GroupKind = Literal["speaker", "noise", "room"]
Target = Literal["direct", "early", "reverberant"]

DEFAULT_MODELS = {
    "qwen2-audio": "Qwen/Qwen2-Audio-7B",
    "campplus": "funasr/campplus",
    "whisper": "openai/whisper-tiny",
    "whisper-stats": "openai/whisper-tiny",
}
# One step of 16-bit audio. Speech or noise that is quieter cannot be stored at its stated level.
QUIETEST_DBFS = -90
SHORTEST_SECONDS = 0.1


class Splits(Section):
    fractions: dict[Name, Annotated[float, Field(ge=0)]] = Field(default={"train": 0.8, "valid": 0.1, "test": 0.1})
    disjoint: tuple[GroupKind, ...] = ("speaker", "noise", "room")
    pin: dict[Name, tuple[str, ...]] = Field(default={})

    @field_validator("fractions")
    @classmethod
    def _check_fractions(cls, fractions: dict[str, float]) -> dict[str, float]:
        if abs((total := sum(fractions.values())) - 1) > 0.011:
            raise ValueError(f"these add up to {total:g}. Give every split's fraction, so that they add up to 1.")
        if taken := {"manifests", "rooms"} & fractions.keys():
            raise ValueError(f"a dataset has its own folder called {min(taken)}. Rename the split.")
        return fractions

    @model_validator(mode="after")
    def _check_pins(self) -> Self:
        if unknown := self.pin.keys() - self.fractions.keys():
            raise ValueError(f"pin.{min(unknown)} is not one of the splits in fractions ({', '.join(self.fractions)}).")
        pins = Counter(group for groups in self.pin.values() for group in set(groups))
        if twice := [group for group, count in pins.items() if count > 1]:
            raise ValueError(f"pin puts {min(twice)} in two splits. Keep one.")
        return self

    @property
    def names(self) -> list[str]:
        """The splits to build, largest first. One of fraction 0 exists only if something is pinned to it."""
        wanted = [name for name, fraction in self.fractions.items() if fraction > 0 or self.pin.get(name)]
        return sorted(wanted, key=lambda name: (-self.fractions[name], name != "train", name))


class Choices(Section):
    choices: tuple[float, ...] = Field(min_length=1)


Distribution = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[Choices, Tag("<choices>")],
    Discriminator(lambda value: "<choices>" if isinstance(value, dict | Choices) else "<range>"),
]


def _bounds(distribution: Distribution) -> tuple[float, float]:
    values = distribution.choices if isinstance(distribution, Choices) else distribution
    return min(values), max(values)


class Mix(Section):
    snr_db: Distribution = (-5.0, 20.0)
    level_dbfs: Distribution = (-35.0, -15.0)
    reverb_probability: float = Field(default=0.4, ge=0, le=1)
    target: Target = "direct"
    copies: int = Field(default=1, ge=1, le=10_000)
    min_seconds: float = Field(default=1.0, ge=SHORTEST_SECONDS)
    max_seconds: float = Field(default=12.0, ge=SHORTEST_SECONDS, le=3600)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError(f"min_seconds ({self.min_seconds:g}) is above max_seconds ({self.max_seconds:g}).")
        quietest, loudest = _bounds(self.level_dbfs)
        if loudest > 0:
            raise ValueError(f"level_dbfs reaches {loudest:g}, but full scale is 0. Try [-35, -15].")
        weaker = quietest - max(map(abs, _bounds(self.snr_db)))
        if weaker < QUIETEST_DBFS:
            raise ValueError(
                f"snr_db and level_dbfs would put speech or noise at {weaker:g} dBFS, and 16-bit audio ends at "
                f"{QUIETEST_DBFS}. Narrow snr_db or raise level_dbfs."
            )
        return self


class Groups(Section):
    positives: int = Field(default=2, ge=0, le=64)
    negatives: int = Field(default=8, ge=0, le=1024)


class EncoderChoice(Section):
    encoder: str
    model: str = Field(default="", description="A Hugging Face id or a folder. Each encoder has a default.")

    @model_validator(mode="after")
    def _default_model(self) -> Self:
        if not self.model:
            object.__setattr__(self, "model", DEFAULT_MODELS[self.encoder])
        return self


class SemanticChoice(EncoderChoice):
    encoder: Literal["qwen2-audio", "whisper"] = "qwen2-audio"


class SpeakerChoice(EncoderChoice):
    encoder: Literal["campplus", "whisper-stats"] = "campplus"


class Embeddings(Section):
    semantic: SemanticChoice | None = SemanticChoice()
    speaker: SpeakerChoice | None = SpeakerChoice()

    @property
    def chosen(self) -> dict[str, EncoderChoice]:
        return {kind: choice for kind, choice in self if choice is not None}


class Shards(Section):
    samples: int = Field(default=256, ge=1)


class Recipe(Section):
    seed: int = 0
    sample_rate: int = Field(default=16000, ge=8000, le=192_000)
    root: str = "."
    sources: tuple[Source, ...]
    splits: Splits = Splits()
    mix: Mix = Mix()
    groups: Groups = Groups()
    embeddings: Embeddings = Embeddings()
    shards: Shards = Shards()

    @field_validator("embeddings", mode="before")
    @classmethod
    def _refuse_bare_null(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("is empty. For no embeddings, write {semantic: null, speaker: null}.")
        return value

    @field_validator("sources")
    @classmethod
    def _check_sources(cls, sources: tuple[Source, ...]) -> tuple[Source, ...]:
        names = Counter(source.name.lower() for source in sources)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two sources are named {twice[0]}. Rename one.")
        for role in ("speech", "noise"):
            if not any(source.role == role for source in sources):
                raise ValueError(f"no source has role: {role}. Add one.")
        return sources

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        """Makes the recipe say what will be built, where a default cannot apply."""
        if self.mix.reverb_probability > 0 and not any(source.role == "rir" for source in self.sources):
            if "reverb_probability" in self.mix.model_fields_set:
                raise ValueError("mix.reverb_probability: no source has role: rir. Add one, or set this to 0.")
            object.__setattr__(self, "mix", self.mix.model_copy(update={"reverb_probability": 0.0}))
        if self.embeddings.speaker is None:
            object.__setattr__(self, "groups", Groups(positives=0, negatives=0))
        return self
