"""dataset.json: its types, its own checksum, and the translation of older formats."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from ....common.errors import UserError
from ....common.seeding import digest
from ....manifests.records import BandShares, ComparedVoices, Join, Move, Tie
from ....manifests.screening.records import Curation
from ....recipes.fields import Choices
from ....recipes.folds import Folds

FORMAT_VERSION = 4
CHECKSUM_KEY = "sha256"


def _inside_the_dataset(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")) or "\0" in path:
        raise ValueError(f"{path!r} is not a path inside the dataset")
    return path


RelativePath = Annotated[str, AfterValidator(_inside_the_dataset)]
Drawn = tuple[float, float] | Choices


class Record(BaseModel):
    """Keys that no reader needs are kept as they are."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)


class RecordedSource(Record):
    name: RelativePath
    role: str
    corpus: str
    licence: str | None
    rt60_s: tuple[float, ...] = ()  # Of simulated rooms.


class RecordedDistortions(Record):
    at_most: int | None = None

    @property
    def probabilities(self) -> dict[str, float]:
        """Of the kinds that are on. For a list of transforms, that of at least one."""
        listed = {
            kind: entries if isinstance(entries, list) else [entries]
            for kind, entries in self
            if isinstance(entries, dict | list)
        }
        chances = {
            kind: 1 - math.prod(1 - keys.get("probability", 0) for keys in entries) for kind, entries in listed.items()
        }
        return {kind: round(chance, 12) for kind, chance in chances.items() if chance}


class RecordedMix(Record):
    snr_db: Drawn
    snr_over: str
    level_dbfs: Drawn
    reverb_probability: float
    target: str
    noises: Drawn
    distortions: RecordedDistortions | None
    min_seconds: float
    max_seconds: float
    speed: Drawn = (1.0, 1.0)
    babble_probability: float = 0
    talker_probability: float = 0
    talker_db: Drawn = (0.0, 10.0)
    absent_probability: float = 0
    clean_probability: float = 0
    noise_only_probability: float = 0


class RecordedSplits(Record):
    disjoint: tuple[str, ...]
    mix: dict[str, RecordedMix]
    folds: Folds | None = None
    frozen: tuple[str, ...] | None = None


class RecordedGroups(Record):
    positives: NonNegativeInt
    negatives: NonNegativeInt
    enrolment_seconds: float | None = None


class RecordedShards(Record):
    stems: bool = False


class RecordedRecipe(Record):
    """Not a `Recipe`: what was built stays readable whatever a recipe may say today, and names no code to import."""

    seed: int
    sample_rate: PositiveInt
    sources: tuple[RecordedSource, ...]
    mix: RecordedMix
    groups: RecordedGroups
    shards: RecordedShards = RecordedShards()
    splits: RecordedSplits

    def mix_of(self, split: str) -> RecordedMix:
        return self.splits.mix.get(split, self.mix)


class EncoderIdentity(Record):
    encoder: str
    model: str
    fingerprint: str
    width: PositiveInt
    frames_per_second: float | None  # None for one vector a clip.
    storage: Literal["float32", "float16", "uint8"]


class SplitTotals(Record):
    samples: NonNegativeInt
    seconds: float
    seconds_by_source: dict[str, float] = {}
    groups: dict[str, NonNegativeInt]  # By kind: the rows of splits.csv.
    is_test_set: bool  # It is a corpus's official one.
    has_references: bool


class SourceTotals(Record):
    role: str
    licence: str | None
    files: NonNegativeInt
    seconds: float


class HoursLimit(Record):
    asked: float
    given: float


class SkippedFiles(Record):
    count: NonNegativeInt
    files: tuple[str, ...]


class StoredFile(Record):
    path: RelativePath
    bytes: NonNegativeInt
    sha256: str


class ShardEntry(Record):
    path: RelativePath
    split: str
    samples: NonNegativeInt
    bytes: NonNegativeInt
    sha256: str


class Contents(Record):
    """What is known before anything is mixed."""

    splits: dict[RelativePath, SplitTotals] = Field(min_length=1)
    sources: dict[str, SourceTotals]
    hours: dict[str, HoursLimit]  # For each limit in the recipe.
    joins: tuple[Join, ...]
    skipped: dict[str, SkippedFiles]  # By reason. Only `not_audio` and `over_hours` may name fewer than they count.
    trimmed_seconds: float  # What was left out when long recordings were cut into segments.
    voices: ComparedVoices | None = None
    curation: Curation | None = None
    moved: tuple[Move, ...] = ()  # The groups that changed split since the reused dataset.
    bands: dict[str, BandShares] = {}  # Of speech, noise and rooms.

    @property
    def ties(self) -> tuple[Tie, ...]:
        return self.voices.ties if self.voices else ()


class Description(Contents):
    format_version: int
    fingerprints: dict[str, str]  # Hashes of its inputs, which decide whether another build is the same.
    recipe: RecordedRecipe
    encoders: dict[str, EncoderIdentity]  # By the name of the embedding.
    libraries: dict[str, str | None]
    replaced_noise_crops: NonNegativeInt  # Inputs with a noise whose first crop was silent.
    shards: tuple[ShardEntry, ...]
    remix_files: tuple[StoredFile, ...] = ()  # The audio that fresh mixtures are made of.
    checksums: dict[RelativePath, str]  # The SHA-256 of each record beside the shards.
    # For each split that was copied whole: the build that mixed it, as a dataset of that one split.
    frozen: dict[RelativePath, "Description"] = {}

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if unknown := {shard.split for shard in self.shards} - self.splits.keys():
            raise ValueError(f"it lists shards of {min(unknown)}, which is none of its splits")
        for name, origin in self.frozen.items():
            if origin.splits.keys() != {name} or origin.shards != tuple(s for s in self.shards if s.split == name):
                raise ValueError(f"the shards of {name} are not those that were frozen")
        return self

    @property
    def has_checksums(self) -> bool:
        return self.format_version >= 3

    @property
    def decoding_difference(self) -> str | None:
        """Why its sources, decoded today, may not give the audio that it was mixed from."""
        return f"format {self.format_version} read its sources in another way" if self.format_version < 3 else None

    @property
    def was_mixed_by_seeking(self) -> bool:
        """A codec that fills bands with random numbers then gave it others than a decoding from the start gives."""
        return self.format_version < 4

    @property
    def has_former_default_snr(self) -> bool:
        """Whether its `min_snr_db` is the one that format 3 had unless told otherwise."""
        return self.format_version == 3 and (getattr(self.recipe, "quality", None) or {}).get("min_snr_db") == 19

    @property
    def has_former_default_voices(self) -> bool:
        """A recipe that named no encoder for voices then got the measure without weights, whatever its embeddings."""
        return self.format_version < 4 and self.voices is not None and self.voices.method == "spectrum"

    @property
    def has_clean_hashes(self) -> bool:
        """Whether its records give the hash of a pair's clean side."""
        return self.format_version >= 4

    @property
    def bytes_by_split(self) -> dict[str, int]:
        """Of its shards and of the audio in `_remix/`, whose files are named SPLIT.KIND-NUMBER.pcm."""
        sizes = dict.fromkeys(self.splits, 0)
        for shard in self.shards:
            sizes[shard.split] += shard.bytes
        for file in self.remix_files:
            sizes[file.path.partition("/")[2].rsplit(".", 2)[0]] += file.bytes
        return sizes

    @property
    def shards_hash(self) -> str:
        """The dataset's identity."""
        return digest([shard.sha256 for shard in self.shards])


def encode_json(content: Mapping[str, Any]) -> bytes:
    return (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def with_checksum(values: Mapping[str, Any]) -> dict[str, Any]:
    """With the checksum of all its other keys. It is of the values in their order, so white space may change."""
    others = {key: value for key, value in values.items() if key != CHECKSUM_KEY}
    return {**others, CHECKSUM_KEY: hashlib.sha256(json.dumps(others).encode()).hexdigest()}


def decode_description(data: bytes, name: object) -> Description:
    """As today's format has it. `name` is the file's, for a refusal."""
    try:
        values = json.loads(data)
        version = values["format_version"]
        if type(version) is int and version > FORMAT_VERSION:
            raise UserError(f"{name} has format {version}, and this noisemill reads 1 to {FORMAT_VERSION}. Upgrade it.")
        described = parse_description(values)
        # A format that damage has lowered must not turn the check off.
        if not (described.has_checksums or CHECKSUM_KEY in values):
            return described
        if values[CHECKSUM_KEY] == with_checksum(values)[CHECKSUM_KEY]:
            return described
        cause = "it no longer has the SHA-256 that was written"
    except ValidationError as error:
        first = error.errors()[0]
        key, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        cause = f"it lacks the key {key}" if first["type"] == "missing" else f"{key}: {message}".removeprefix(": ")
    except KeyError as error:
        cause = f"it lacks the key {error.args[0]}"
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        cause = str(error)
    raise UserError(f"{name} is damaged, or is not noisemill's ({cause}). Restore it or build again.")


def parse_description(values: Mapping[str, Any]) -> Description:
    if (version := values["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"there is no format {version!r}")
    if version < 2:
        values = _from_format_1(values)
    if version < 3:
        values = _from_format_2(values)
    return Description.model_validate(values)


def with_storage(encoders: Mapping[str, Any]) -> dict[str, Any]:
    """The datasets and runs of formats 1 and 2 do not record how embeddings are stored, since there was one way."""
    implied = {"semantic": "float16", "speaker": "float32"}
    return {
        name: {**identity, "storage": identity.get("storage", implied.get(name))} for name, identity in encoders.items()
    }


def _from_format_2(values: Mapping[str, Any]) -> dict[str, Any]:
    recipe = {**values["recipe"], "quality": None, "splits": {**values["recipe"]["splits"], "voices": None}}
    return {**values, "recipe": recipe, "encoders": with_storage(values["encoders"]), "checksums": {}}


def _from_format_1(values: Mapping[str, Any]) -> dict[str, Any]:
    recipe = values["recipe"]
    recipe = {
        **recipe,
        "sources": [{"licence": None, **source} for source in recipe["sources"]],
        "mix": {"snr_over": "sample", "noises": (1, 1), "distortions": None, **recipe["mix"]},
        "splits": {"mix": {}, **recipe["splits"]},
    }
    splits = {
        name: {"is_test_set": False, "has_references": True, **totals} for name, totals in values["splits"].items()
    }
    return {"sources": {}, "hours": {}, "joins": (), **values, "recipe": recipe, "splits": splits}
