"""The recipe: its keys, their defaults and their limits."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationError, field_validator, model_validator

from .corpora import Source
from .corpora.base import Hours
from .fields import Name, Range, Section

GroupKind = Literal["speaker", "noise", "room"]
Limits = tuple[int, int]  # The shortest and longest speech segment, in samples.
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
OWN_FOLDERS = frozenset({"manifests", "rooms"})


class Choices(Section):
    choices: tuple[float, ...] = Field(min_length=1)


Distribution = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[Choices, Tag("<choices>")],
    Discriminator(lambda value: "<choices>" if isinstance(value, dict | Choices) else "<range>"),
]


def _bounds(distribution: Distribution) -> tuple[float, float]:
    values = distribution.choices if isinstance(distribution, Choices) else distribution
    return min(values), max(values)


class MixKeys(Section):
    snr_db: Distribution = (-5.0, 20.0)
    level_dbfs: Distribution = (-35.0, -15.0)
    reverb_probability: float = Field(default=0.4, ge=0, le=1)
    target: Target = "direct"
    copies: int = Field(default=1, ge=1, le=10_000)
    min_seconds: float = Field(default=1.0, ge=SHORTEST_SECONDS)
    max_seconds: float = Field(default=12.0, ge=SHORTEST_SECONDS, le=3600)

    def limits(self, sample_rate: int) -> Limits:
        shortest = math.ceil(self.min_seconds * sample_rate - 1e-6)
        return shortest, max(shortest, int(self.max_seconds * sample_rate + 1e-6))


class Mix(MixKeys):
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


class Splits(Section):
    fractions: dict[Name, Annotated[float, Field(ge=0)]] = Field(default={"train": 0.8, "valid": 0.1, "test": 0.1})
    disjoint: tuple[GroupKind, ...] = ("speaker", "noise", "room")
    pin: dict[Name, tuple[str, ...]] = Field(default={})
    same: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = ()
    find_copies: bool = True
    hours: dict[Name, Hours] = Field(default={})
    mix: dict[Name, MixKeys] = Field(default={})  # Changes to the recipe's `mix`; once loaded, the whole of it.

    @field_validator("fractions")
    @classmethod
    def _check_fractions(cls, fractions: dict[str, float]) -> dict[str, float]:
        if abs((total := sum(fractions.values())) - 1) > 0.011:
            raise ValueError(f"these add up to {total:g}. Give every split's fraction, so that they add up to 1.")
        if taken := OWN_FOLDERS & fractions.keys():
            raise ValueError(f"a dataset has its own folder called {min(taken)}. Rename the split.")
        return fractions

    @model_validator(mode="after")
    def _check_pins(self) -> Self:
        for key in ("pin", "hours", "mix"):
            if unknown := getattr(self, key).keys() - self.fractions.keys():
                known = ", ".join(self.fractions)
                raise ValueError(f"{key}.{min(unknown)} is not one of the splits in fractions ({known}).")
        pins = Counter(group for groups in self.pin.values() for group in set(groups))
        if twice := [group for group, count in pins.items() if count > 1]:
            raise ValueError(f"pin puts {min(twice)} in two splits. Keep one.")
        return self

    @property
    def names(self) -> list[str]:
        """The splits to build, largest first. One of fraction 0 exists only if something is pinned to it."""
        wanted = [name for name, fraction in self.fractions.items() if fraction > 0 or self.pin.get(name)]
        return sorted(wanted, key=lambda name: (-self.fractions[name], name != "train", name))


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
        roles = {source.role for source in sources}
        if not roles & {"speech", "pairs"}:
            raise ValueError("no source has role: speech. Add one, or one of role: pairs.")
        if "speech" in roles and "noise" not in roles:
            raise ValueError("no source has role: noise. Add one.")
        return sources

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        """Makes the recipe say what will be built, where a default cannot apply."""
        changes: dict[str, Any] = {"mix": {name: self._changed_mix(name) for name in self.splits.mix}}
        has_speech = any(source.role == "speech" for source in self.sources)
        if not has_speech and "fractions" not in self.splits.model_fields_set and not self.splits.pin:
            changes["fractions"] = {"train": 1.0}
        object.__setattr__(self, "splits", self.splits.model_copy(update=changes))
        object.__setattr__(self, "mix", self._without_missing_rooms(self.mix, "mix"))
        if self.embeddings.speaker is None:
            object.__setattr__(self, "groups", Groups(positives=0, negatives=0))
        for source in self.sources:
            if isinstance(source.hours, dict) and (unknown := source.hours.keys() - set(self.splits.names)):
                known = ", ".join(self.splits.names)
                raise ValueError(f"Source {source.name}: hours.{min(unknown)} is not one of the splits ({known}).")
        return self

    def _changed_mix(self, split: str) -> Mix:
        given = {**self.mix.model_dump(exclude_unset=True), **self.splits.mix[split].model_dump(exclude_unset=True)}
        try:
            return self._without_missing_rooms(Mix.model_validate(given), f"splits.mix.{split}")
        except ValidationError as error:
            raise ValueError(f"splits.mix.{split}: {error.errors()[0]['ctx']['error']}") from None

    def _without_missing_rooms(self, mix: Mix, key: str) -> Mix:
        if mix.reverb_probability == 0 or any(source.role == "rir" for source in self.sources):
            return mix
        if "reverb_probability" in mix.model_fields_set:
            raise ValueError(f"{key}.reverb_probability: no source has role: rir. Add one, or set this to 0.")
        return mix.model_copy(update={"reverb_probability": 0.0})

    def mix_of(self, split: str) -> MixKeys:
        return self.splits.mix.get(split, self.mix)

    @property
    def all_limits(self) -> list[Limits]:
        """Each way that speech is cut, with that of `mix` first."""
        return list(dict.fromkeys(mix.limits(self.sample_rate) for mix in (self.mix, *self.splits.mix.values())))
