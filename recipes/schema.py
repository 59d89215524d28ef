"""The recipe: its keys, their defaults and their limits."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    field_validator,
    model_validator,
)

from .corpora import Source
from .corpora.base import Hours
from .corpora.simulated.shoebox import POSITIONS_FOR_TALKERS, ShoeboxSource
from .distortions import Distortions
from .embeddings import Embeddings, SpeakerChoice
from .fields import Choices, Distribution, Name, Section, values_of, whole_numbers, within
from .filters import Filter
from .folds import Folds
from .members import ENROLMENT_FIELDS, STEMS
from .quality import Quality
from .voices import VoiceKeys

GroupKind = Literal["speaker", "noise", "room"]
# By role.
GROUP_KINDS: dict[str, GroupKind] = {"speech": "speaker", "pairs": "speaker", "noise": "noise", "rir": "room"}
Limits = tuple[int, int]  # The shortest and longest speech segment, in samples.
Target = Literal["direct", "early", "reverberant"]
SnrOver = Literal["sample", "active_speech", "active_both"]
MixtureKind = Literal["noisy", "clean", "noise_only", "absent"]

# One step of 16-bit audio. Speech or noise that is quieter cannot be stored at its stated level.
QUIETEST_DBFS = -90
SHORTEST_SECONDS = 0.1
OWN_FOLDERS = frozenset({"manifests", "rooms"})
DEFAULT_FRACTIONS = {"train": 0.8, "valid": 0.1, "test": 0.1}
FOLDED_SPLIT = "test"


class MixKeys(Section):
    snr_db: Distribution = Field(
        default=(-5.0, 20.0),
        description="The power of the speech, with its reverberation, over that of all the noise, before any "
        "distortion.",
    )
    snr_over: SnrOver = Field(
        default="sample",
        description="Where `snr_db` is measured: over the whole sample, or with the speech's power, or both powers, "
        "taken over active frames only. A 32 ms frame is active if it has over 1% of its signal's mean "
        "power.",
    )
    level_dbfs: Distribution = Field(
        default=(-35.0, -15.0),
        description="The input's RMS level, where 0 is full scale. It is lowered if the input or the target would "
        "clip.",
    )
    reverb_probability: float = Field(
        default=0.4,
        ge=0,
        le=1,
        description="The share of samples that are played through a room. It is 0 if there is no `rir` source.",
    )
    target: Target = Field(
        default="direct",
        description="How much of the room the target keeps: none (`direct`), the first 50 ms (`early`), or all "
        "(`reverberant`).",
    )
    noises: Annotated[Distribution, within(1, 16), AfterValidator(whole_numbers)] = Field(
        default=(1, 1),
        description="How many noises each sample has. They come from different groups while the split has enough.",
    )
    extra_noise_db: Annotated[Distribution, within(-40, 40)] = Field(
        default=(-10.0, 0.0), description="The power of each further noise over that of the first."
    )
    babble_probability: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of noisy samples whose noise is babble: other speakers of the split, at equal power.",
    )
    babble_talkers: Annotated[Distribution, within(1, 16), AfterValidator(whole_numbers)] = Field(
        default=(4, 7),
        description="How many voices a babble has. With one or two at a low SNR, nothing tells a model which voice to "
        "keep.",
    )
    talker_probability: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of noisy samples in which another speaker of the split talks too, beside the noise.",
    )
    talker_db: Annotated[Distribution, within(-40, 40)] = Field(
        default=(0.0, 10.0),
        description="The speech's power over the whole sample, over the talker's while it speaks. `snr_over` has no "
        "effect on it.",
    )
    talker_share: Annotated[Distribution, within(0.1, 1)] = Field(
        default=Choices(choices=(0.25, 0.5, 0.75, 1, 1, 1)),
        description="The share of the sample for which the talker speaks, from a random moment, as far as its segment "
        "lasts.",
    )
    absent_probability: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of samples with a talker in which the talker takes the speaker's place, and the target "
        "is silence.",
    )
    clean_probability: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of all samples whose input is the dry speech alone. They teach a model to leave good "
        "speech as it is.",
    )
    noise_only_probability: float = Field(
        default=0,
        ge=0,
        le=1,
        description="The share of all samples that have no speech and a silent target. Each takes the place of a "
        "mixture of speech.",
    )
    speed: Annotated[Distribution, within(0.5, 2)] = Field(
        default=(1.0, 1.0),
        description="How fast the speech is played, in input and target alike. Its pitch changes too. `min_seconds` "
        "and `max_seconds` count the length before the change, and `hours` that after it.",
    )
    distortions: Distortions | None = Field(
        default=None, description="Further damage to the input, such as clipping or a codec. null adds none."
    )
    copies: int = Field(
        default=1, ge=1, le=10_000, description="How many different mixtures are made of each speech segment."
    )
    min_seconds: float = Field(
        default=1.0, ge=SHORTEST_SECONDS, le=3600, description="Speech that is shorter than this is left out."
    )
    max_seconds: float = Field(
        default=12.0,
        ge=SHORTEST_SECONDS,
        le=3600,
        description="Speech that is longer than this is cut at pauses into segments, which have no transcript.",
    )

    def limits(self, sample_rate: int) -> Limits:
        shortest = math.ceil(self.min_seconds * sample_rate - 1e-6)
        return shortest, max(shortest, int(self.max_seconds * sample_rate + 1e-6))

    @property
    def needs_direct_path(self) -> bool:
        """Whether a target is aligned with a room's direct path, and scaled by it."""
        return bool(self.reverb_probability) and self.target != "reverberant"

    def check_bandwidth(self, sample_rate: int, key: str = "mix") -> None:
        limit = getattr(self.distortions, "band_limit", None)
        if limit and limit.probability and min(values_of(limit.bandwidth_hz)) >= sample_rate / 2:
            raise ValueError(
                f"{key}.distortions.band_limit.bandwidth_hz: audio at {sample_rate} Hz ends at "
                f"{sample_rate / 2:g} Hz, so this would remove nothing. Give a lower bandwidth."
            )


class Mix(MixKeys):
    """How speech, rooms and noise become samples. Provided pairs are stored as they are, and are not mixed."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError(f"min_seconds ({self.min_seconds:g}) is above max_seconds ({self.max_seconds:g}).")
        if (total := self.clean_probability + self.noise_only_probability) > 1 + 1e-9:
            raise ValueError(
                f"clean_probability and noise_only_probability add up to {total:g}, and no sample can be both. "
                "Lower them to 1 or less in all."
            )
        quietest, loudest = min(values_of(self.level_dbfs)), max(values_of(self.level_dbfs))
        if loudest > 0:
            raise ValueError(f"level_dbfs reaches {loudest:g}, but full scale is 0. Try [-35, -15].")
        weaker = quietest - max(map(abs, values_of(self.snr_db)))
        if self.talker_probability and weaker - max(map(abs, values_of(self.talker_db))) < QUIETEST_DBFS <= weaker:
            raise ValueError(
                f"talker_db, snr_db and level_dbfs could put a voice or the noise below {QUIETEST_DBFS} dBFS, where "
                "16-bit audio ends. Narrow talker_db or snr_db, or raise level_dbfs."
            )
        if weaker < QUIETEST_DBFS:
            raise ValueError(
                f"snr_db and level_dbfs would put speech or noise at {weaker:g} dBFS, and 16-bit audio ends at "
                f"{QUIETEST_DBFS}. Narrow snr_db or raise level_dbfs."
            )
        return self


class Where(Section):
    where: Filter = Field(description="A SQL condition. It pins the group of every file that meets it.")

    def __str__(self) -> str:
        return f"the filter `{self.where}`"


Pin = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[Where, Tag("<filter>")],
    Discriminator(lambda value: "<filter>" if isinstance(value, dict | Where) else "<name>"),
]


class SplitKeys(Section):
    """How the groups, which are speakers, noise recordings and rooms, are divided among the splits."""

    fractions: dict[Name, Annotated[float, Field(ge=0)]] = Field(
        default=DEFAULT_FRACTIONS,
        max_length=100,
        description="Each split's share of the speech's duration, the noise's duration and the number of rooms. The "
        "names are yours, and the shares add up to 1. A split of 0 is built only if it has pins, and a "
        "recipe of pairs alone has only `train` by default.",
    )
    disjoint: tuple[GroupKind, ...] = Field(
        default=("speaker", "noise", "room"),
        description="What no two splits may share. Without `noise` or `room`, every split uses all of them. Without "
        "`speaker`, speech is split by recording.",
    )
    pin: dict[Name, tuple[Pin, ...]] = Field(
        default={},
        description="By split, a list of the groups that must be in it. Each entry is a name such as `talk:anna`, a "
        "glob such as `din:rain-*`, or `{where: FILTER}`, which pins the group of every file that meets "
        "it after `keep` and the screen.",
    )
    folds: Folds | None = Field(
        default=None, description="Cross-validation, in which one fold of the groups is the split `test`."
    )
    same: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] = Field(
        default=(),
        description="Lists of groups that are really one, such as `[[talk:anna, calls:17]]`. They share a split, and "
        "are never each other's negatives.",
    )
    min_speakers: int = Field(
        default=1,
        ge=1,
        description="The fewest speakers that a split may have. It is at least 2 if samples have negatives.",
    )
    find_copies: bool = Field(
        default=True,
        description="Whether to find resampled, re-encoded or cropped copies of a recording, and keep their groups in "
        "one split. Identical files are always found.",
    )
    voices: VoiceKeys | None = Field(
        default=VoiceKeys(),
        description="How to find speakers whose voices are alike, and keep them in one split. null turns that off.",
    )
    frozen: tuple[Name, ...] | None = Field(
        default=None,
        description="The splits that keep exactly their samples in a build with `--reuse`. null keeps the reused "
        "dataset's list.",
    )
    hours: dict[Name, Hours] = Field(
        default={}, description="By split, the most hours of samples from all sources together, such as `{valid: 2}`."
    )
    # Once loaded, each holds the whole of its split's mix.
    mix: dict[Name, MixKeys] = Field(
        default={},
        description="By split, keys that replace those of `mix`. A `distortions` here replaces that whole section.",
    )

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
        splits = {**self.fractions, **({FOLDED_SPLIT: 0} if self.folds else {})}
        for key in ("pin", "hours", "mix"):
            if unknown := getattr(self, key).keys() - splits.keys():
                known = ", ".join(splits)
                raise ValueError(f"{key}.{min(unknown)} is not one of the splits in fractions ({known}).")
        pins = Counter(group for groups in self.pin.values() for group in set(groups))
        if twice := [group for group, count in pins.items() if count > 1]:
            raise ValueError(f"pin puts {min(map(str, twice))} in two splits. Keep one.")
        return self

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if not self.folds:
            return self
        if FOLDED_SPLIT in (self.frozen or ()):
            raise ValueError(
                "with folds, test differs from fold to fold, so it cannot be frozen. Take it out of frozen."
            )
        if self.pin.get(FOLDED_SPLIT):
            raise ValueError(
                "with folds, pin.test would test its groups in every fold. Pin them to a split of their own, "
                "with a fraction of 0."
            )
        given, share = self.fractions.get(FOLDED_SPLIT), 1 / self.folds.count
        if given is not None and abs(given - share) > 0.011 and self.fractions != DEFAULT_FRACTIONS:
            raise ValueError(
                f"fractions.test is {given:g}, but one of {self.folds.count} folds is {share:.2g}. Leave test out of "
                "fractions, which then divide what the other folds hold."
            )
        return self

    @property
    def shares(self) -> dict[str, float]:
        """The splits to build, largest first but a fold last. One of fraction 0 exists only if it has pins."""
        wanted = [name for name, fraction in self.fractions.items() if fraction > 0 or self.pin.get(name)]
        wanted.sort(key=lambda name: (-self.fractions[name], name != "train", name))
        shares = {name: self.fractions[name] for name in wanted}
        if not self.folds:
            return shares
        shares.pop(FOLDED_SPLIT, None)
        scale = (1 - 1 / self.folds.count) / sum(shares.values())
        return {**{name: scale * share for name, share in shares.items()}, FOLDED_SPLIT: 1 / self.folds.count}

    @property
    def names(self) -> list[str]:
        return list(self.shares)


class Groups(Section):
    """What each sample stores about its speaker. Positives and negatives serve SS-FMSE's contrastive loss, and there
    are none without a `speaker` embedding.
    """

    positives: int = Field(
        default=2,
        ge=0,
        le=64,
        description="How many speaker embeddings to store of the sample's own speech under other noises and rooms.",
    )
    negatives: int = Field(
        default=8, ge=0, le=1024, description="How many speaker embeddings to store of other speakers' clean speech."
    )
    enrolment_seconds: float | None = Field(
        default=None,
        ge=1,
        le=60,
        description="The greatest length of each sample's enrolment: a dry clip from another segment of its speaker, "
        "with its speaker embedding. null stores none.",
    )


class Shards(Section):
    """What the dataset's tar files hold."""

    samples: int = Field(default=256, ge=1, description="How many samples each shard holds.")
    remixable: bool = Field(
        default=False,
        description="Whether to store the dry speech, noises and RIRs too, from which training can make fresh "
        "mixtures.",
    )
    stems: bool = Field(
        default=False,
        description="Whether to store the speech, noise and talker that add up to each input before its distortions.",
    )


class Recipe(Section):
    seed: int = Field(
        default=0, description="The seed of every random draw. The same recipe and sources give the same dataset."
    )
    sample_rate: int = Field(
        default=16000, ge=8000, le=192_000, description="The dataset's rate in Hz, to which all audio is resampled."
    )
    root: str = Field(
        default=".",
        description="The folder or URL that the sources' relative paths start from. By default it is the folder of "
        "the file that lists them or, for a shipped recipe, the working directory.",
    )
    sources: tuple[Source, ...] = Field(
        max_length=1000, description="Where the audio is. The sources must give speech and noise, or pairs."
    )
    quality: Quality | None = Field(
        default=Quality(), description="The screen, which leaves out speech that is no clean target. null turns it off."
    )
    splits: SplitKeys = Field(
        default=SplitKeys(), description="How the audio is divided into training and held-out splits."
    )
    mix: Mix = Field(default=Mix(), description="How each sample is mixed.")
    groups: Groups = Field(default=Groups(), description="The positives, negatives and enrolment of each sample.")
    embeddings: Embeddings = Field(
        default=Embeddings(), description="The embeddings to store. For none, write `{semantic: null, speaker: null}`."
    )
    shards: Shards = Field(default=Shards(), description="The size of the shards, and what else they hold.")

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
        if self.embeddings.speaker is None:
            object.__setattr__(self, "groups", self.groups.model_copy(update={"positives": 0, "negatives": 0}))
        # All that the embeddings decide about the splits, so that the recorded recipe gives the same without them.
        changes["voices"] = self.splits.voices and self.splits.voices.following(self.embeddings.speaker)
        changes["min_speakers"] = max(self.splits.min_speakers, 2 if self.groups.negatives else 1)
        has_speech = any(source.role == "speech" for source in self.sources)
        if not has_speech and "fractions" not in self.splits.model_fields_set and not self.splits.pin:
            changes["fractions"] = {"train": 1.0}
        object.__setattr__(self, "splits", self.splits.model_copy(update=changes))
        object.__setattr__(self, "mix", self._without_missing_rooms(self.mix, "mix"))
        self.mix.check_bandwidth(self.sample_rate)
        for name, mix in self.splits.mix.items():
            mix.check_bandwidth(self.sample_rate, f"splits.mix.{name}")
        for source in self.sources:
            if isinstance(source.hours, dict) and (unknown := source.hours.keys() - set(self.splits.names)):
                known = ", ".join(self.splits.names)
                raise ValueError(f"Source {source.name}: hours.{min(unknown)} is not one of the splits ({known}).")
        return self

    @model_validator(mode="after")
    def _resolve_talkers(self) -> Self:
        taken = {*STEMS * self.shards.stems, *ENROLMENT_FIELDS * bool(self.groups.enrolment_seconds)}
        if clashing := taken & self.embeddings.chosen.keys():
            raise ValueError(f"embeddings.{min(clashing)}: these samples have their own use for that name. Rename it.")
        if self.has_talkers:
            sources = [
                source.model_copy(update={"positions": POSITIONS_FOR_TALKERS})
                if isinstance(source, ShoeboxSource) and source.positions is None
                else source
                for source in self.sources
            ]
            object.__setattr__(self, "sources", tuple(sources))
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
    def has_talkers(self) -> bool:
        return any(mix.talker_probability for mix in (self.mix, *self.splits.mix.values()))

    @property
    def reads_speech_often(self) -> bool:
        """Whether most segments are read for several samples."""
        return self.has_talkers or bool(self.groups.enrolment_seconds) or self.mix.copies > 1

    @property
    def voice_encoder(self) -> SpeakerChoice | None:
        """None where voices are compared without weights, or not at all."""
        if (keys := self.splits.voices) and keys.encoder and "speaker" in self.splits.disjoint:
            return SpeakerChoice(encoder=keys.encoder, model=keys.model)
        return None

    @property
    def all_limits(self) -> list[Limits]:
        """Each way that speech is cut, with that of `mix` first."""
        return list(dict.fromkeys(mix.limits(self.sample_rate) for mix in (self.mix, *self.splits.mix.values())))
