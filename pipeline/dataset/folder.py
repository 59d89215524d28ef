"""A finished dataset on disk. Each record is checked as it is read."""

import csv
import gzip
import hashlib
import io
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...common.errors import UserError
from ...common.files import Location, locate
from ...recipes.members import STEMS
from .records import older_records
from .records.description import (
    Contents,
    Description,
    EncoderIdentity,
    RecordedRecipe,
    ShardEntry,
    SplitTotals,
    StoredFile,
    decode_description,
)

if TYPE_CHECKING:
    from lhotse import CutSet
    from webdataset import FluidWrapper

    from ...manifests.duplicates.joins import MergedGroups
    from .storage.sample_store import SampleStore

DESCRIPTION = "dataset.json"
INDEX = "index.parquet"
SPLITS = "splits.csv"
MANIFESTS = "manifests"
ROOMS = "rooms"
AUDIT = "audit.json"
REPORT = "report.html"
# What a later build can reuse. No split can have this name, and nothing else needs the folder.
CACHE = "_cache"
SCAN_CACHE = f"{CACHE}/scan.parquet"
REMIX = "_remix"  # What fresh mixtures are made of. No split can have this name either.
FROZEN = "_frozen"  # A folder for each split that was copied whole, with the records of the build that mixed it.
SPLITS_HEADER = ("kind", "group", "split")
GROUPED_FIELDS = ("positives", "negatives")  # The speaker encoder's, of other audio than the input.


class Dataset:
    def __init__(self, folder: str | Location, description: Description | None = None) -> None:
        """`folder` is a path or an fsspec URL. A build gives the `description` that it is about to write."""
        self.folder = locate(folder)
        self.description = description or _read_description(self.folder)  # Older formats are translated.
        self._is_older = not self.description.has_checksums

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads the index if it needs it."""
        return {name: value for name, value in vars(self).items() if name != "_index_bytes"}

    @property
    def sample_rate(self) -> int:
        return self.description.recipe.sample_rate

    @property
    def splits(self) -> list[str]:
        return list(self.description.splits)

    @property
    def test_sets(self) -> list[str]:
        """The splits that are a corpus's official test sets."""
        return [name for name, totals in self.description.splits.items() if totals.is_test_set]

    @property
    def training_split(self) -> str | None:
        """`train`; in a dataset that has several mixed splits and none of that name, the largest."""
        return split_purposes(self.description)[0]

    @property
    def frozen_splits(self) -> list[str]:
        """Those whose samples later versions keep."""
        return [name for name in self.splits if name in (self.description.recipe.splits.frozen or ())]

    @property
    def remixed_splits(self) -> list[str]:
        """Those whose dry audio it stores."""
        as_given = {*self.test_sets, *self.description.frozen}
        return [name for name in self.splits if self.description.remix_files and name not in as_given]

    def origin(self, split: str) -> "Dataset":
        """The records of the build that mixed the split: its own, unless that was copied from an earlier version."""
        return self._origins.get(split, self)

    @cached_property
    def _origins(self) -> dict[str, "Dataset"]:
        return {name: Dataset(self.folder / FROZEN / name, made) for name, made in self.description.frozen.items()}

    @cached_property
    def as_mixed(self) -> RecordedRecipe:
        """The recipe, but with each frozen split's own mix, and with any source that only such a split has."""
        recipe, origins = self.description.recipe, self.description.frozen
        sources = {source.name: source for source in recipe.sources}
        for origin in origins.values():
            for source in (source for source in origin.recipe.sources if source.name in origin.sources):
                today = sources.setdefault(source.name, source)
                if (today.role, today.licence) != (source.role, source.licence):
                    sources[f"{source.name} (frozen)"] = source
        mixes = recipe.splits.mix | {name: origin.recipe.mix_of(name) for name, origin in origins.items()}
        splits = recipe.splits.model_copy(update={"mix": mixes})
        return recipe.model_copy(update={"sources": tuple(sources.values()), "splits": splits})

    def encoders_of(self, split: str) -> dict[str, EncoderIdentity]:
        """Those of its encoders whose embeddings the split has. A frozen split's may be of others, and go unused."""
        theirs = self.origin(split).description.encoders
        return {
            name: ours
            for name, ours in self.description.encoders.items()
            if name in theirs and (theirs[name].fingerprint, theirs[name].storage) == (ours.fingerprint, ours.storage)
        }

    def is_held_out(self, split: str) -> bool:
        """Every split but the training split. A dataset's only mixed split goes by its name."""
        return split in split_purposes(self.description)[1]

    @cached_property
    def merged_groups(self) -> "MergedGroups":
        """Gives groups that were joined one name."""
        from ...manifests.duplicates.joins import MergedGroups  # It imports SciPy.

        return MergedGroups(join.groups for join in self.description.joins)

    def sample(self, key: str, fields: Collection[str] | None = None) -> dict[str, Any]:
        """One sample by its fields, checked and decoded: audio as float32, the JSON, and embeddings as floats."""
        store, splits = self._samples
        if (row := store.rows.get(key)) is None:
            raise UserError(f"{self.folder} has no sample {key!r}. The keys are in the `key` column of {INDEX}.")
        return store.read([row], self.fields(splits[row].as_py(), fields), writable=True)[0]

    @cached_property
    def _samples(self) -> tuple["SampleStore", pa.ChunkedArray]:
        return self._store(), self.index(columns=["split"])["split"]

    def _store(self, split: str | None = None) -> "SampleStore":
        from .storage.sample_store import SampleStore  # It imports the audio decoders.

        return SampleStore(self, split)

    def cuts(self, split: str) -> "CutSet":
        """A lazy CutSet of the inputs, with the custom recordings `clean` and any stems and enrolment.

        Its audio lies in the shards, so it cannot be saved as a manifest. `export` writes one.
        """
        from lhotse import CutSet  # It imports torch.

        from .adapters.lhotse_cuts import IndexedCuts

        return CutSet(IndexedCuts(self._store(split), self.index(split), self.audio_fields(split), self.sample_rate))

    def webdataset(self, split: str, fields: Collection[str] | None = None) -> "FluidWrapper":
        """A pipeline of what `sample` gives, with `__key__`. Ranks and DataLoader workers share out the samples."""
        from .adapters.web_pipeline import decoded_pipeline  # So does webdataset.

        return decoded_pipeline(self._store(split), self.fields(split, fields))

    def read_record(self, path: str) -> bytes:
        """A file beside the shards, by its path in the dataset. It is refused unless it is what was written."""
        try:
            data = (self.folder / path).read_bytes()
        except FileNotFoundError:
            raise UserError(f"{self.folder / path} is missing. Restore it or build again.") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.folder / path} ({error}). Restore it or build again.") from None
        if not self._is_older and hashlib.sha256(data).hexdigest() != self.description.checksums.get(path):
            raise self.damaged(path, "it no longer has the SHA-256 that was written")
        return data

    def read_table(self, path: str) -> pa.Table:
        """A record that is a Parquet file."""
        return _open_parquet(self.read_record(path)).read(use_threads=False)

    def damaged(self, path: str, cause: object) -> UserError:
        return UserError(f"{self.folder / path} is damaged ({cause}). Restore it or build again.")

    def groups(self) -> list[tuple[str, str, str]]:
        """The rows of splits.csv: kind, group and split."""
        try:
            rows = csv.reader(io.StringIO(self.read_record(SPLITS).decode(), newline=""))
            groups = [(kind, group, split) for kind, group, split in rows][1:]
        except (ValueError, csv.Error) as error:
            raise self.damaged(SPLITS, error) from None
        if self._is_older and (fault := older_records.find_groups_fault(groups, self.description)):
            raise self.damaged(SPLITS, fault)
        return groups

    def manifest(self, source: str, kind: str) -> Iterator[bytes]:
        """The lines of JSON of a source's recordings, supervisions or cuts."""
        path = manifest_path(source, kind)
        try:
            with gzip.open(io.BytesIO(self.read_record(path))) as lines:
                yield from lines
        except (OSError, EOFError, zlib.error) as error:
            raise self.damaged(path, error) from None

    def fields(self, split: str, chosen: Collection[str] | None = None) -> list[str]:
        """The members that every sample of the split has, or the `chosen` ones, which must be among them."""
        available = ["noisy", "clean", "json"] if self._split(split).has_references else ["noisy", "json"]
        available += self.further_audio(split)
        if "enrolment" in available and "speaker" in self.description.encoders:
            available.append("enrolment_speaker")
        for name in self.description.encoders:
            available += [name, *GROUPED_FIELDS] if name == "speaker" else [name]
        if (origin := self.origin(split)) is not self:
            unused = origin.description.encoders.keys() - self.encoders_of(split).keys()
            unused.update((*GROUPED_FIELDS, "enrolment_speaker") if "speaker" in unused else ())
            available = [name for name in origin.fields(split) if name not in unused]
        chosen = available if chosen is None else [chosen] if isinstance(chosen, str) else list(chosen)
        if missing := set(chosen) - set(available):
            raise UserError(
                f"The {split} split of {self.folder} has no field {min(missing)}. It has {', '.join(available)}."
                + " It is frozen, so it gains nothing that was added to the recipe since." * (origin is not self)
            )
        return chosen

    def audio_fields(self, split: str) -> list[str]:
        return [name for name in self.fields(split) if name in ("noisy", "clean", *self.further_audio(split))]

    def further_audio(self, split: str) -> list[str]:
        """The fields of its stems and its enrolment. An official test set is as it was provided."""
        recipe = self.origin(split).description.recipe
        fields = [*STEMS * recipe.shards.stems, *["enrolment"] * bool(recipe.groups.enrolment_seconds)]
        return [] if self._split(split).is_test_set else fields

    def _split(self, split: str) -> SplitTotals:
        if split not in self.splits:
            raise UserError(f"{self.folder} has no split {split}. It has {', '.join(self.splits)}.")
        return self.description.splits[split]

    def index(self, split: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        if split is not None:
            self._split(split)
        try:
            file = _open_parquet(self._index_bytes)
            table = file.read(columns and list(dict.fromkeys([*columns, "split"])), use_threads=False)
            table = table if split is None else table.filter(pc.equal(table["split"], split))
            if columns is None:
                return table
            return older_records.with_null_columns(table, self.description).select(list(columns))
        except (OSError, KeyError, UnicodeError, pa.ArrowException) as error:
            raise UserError(f"Cannot read {self.folder / INDEX} ({error}). Restore it or build again.") from None

    @cached_property
    def _index_bytes(self) -> bytes:
        """Read and checked once, and kept compressed."""
        data = self.read_record(INDEX)
        if self._is_older and (fault := older_records.find_index_fault(_open_parquet(data), self.description)):
            raise self.damaged(INDEX, fault)
        return data

    def check_records(self) -> None:
        """Every file beside the shards that has a checksum, or what stands for one in an older format."""
        self.index(columns=["key"])
        self.groups()
        for path in self.description.checksums:
            self.read_record(path)

    def check_sizes(self, split: str | None = None) -> None:
        """A tar that was cut short would otherwise read as a smaller shard."""
        self.check_files(shard for shard in self.description.shards if split in (None, shard.split))

    def check_files(self, entries: Iterable[ShardEntry | StoredFile]) -> None:
        """By their sizes alone."""
        for entry in entries:
            if not (path := self.folder / entry.path).is_file() or path.stat().st_size != entry.bytes:
                raise UserError(
                    f"{path} is missing, or is not the {entry.bytes} bytes that were written. "
                    "Restore it, or build into a new folder."
                )


def split_purposes(contents: Contents) -> tuple[str | None, list[str]]:
    """The training split, and those that are held out."""
    mixed = [name for name, totals in contents.splits.items() if not totals.is_test_set]
    training = "train" if "train" in mixed else mixed[0] if len(mixed) > 1 else None
    others = [name for name in contents.splits if name != training]
    return training, [name for name in others if training or name not in mixed or name in ("valid", "test")]


def _open_parquet(data: bytes) -> pq.ParquetFile:
    # Not read_table: its threads can still hold `data` as Python exits, which aborts the process.
    return pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)


def clip_name(source: str, path: str, part: str | None) -> str:
    """As `Clip.name`, from a record. An id in a manifest is this, then `#` and the segment."""
    return f"{source}/{path}" + (f"#{part}" if part else "")


def manifest_path(source: str, kind: str) -> str:
    return f"{MANIFESTS}/{source}_{kind}.jsonl.gz"


def encode_groups(rows: Iterable[tuple[str, str, str]]) -> bytes:
    """The bytes of splits.csv, which `Dataset.groups` reads."""
    text = io.StringIO()
    plain, quoted = csv.writer(text, lineterminator="\n"), csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in (SPLITS_HEADER, *rows):
        # The writer quotes only its own line ending, and readers end a line at a carriage return too.
        (quoted if "\r" in row[1] else plain).writerow(row)
    return text.getvalue().encode()


def _read_description(folder: Location) -> Description:
    path = folder / DESCRIPTION
    if not path.is_file():
        state = f"has no {DESCRIPTION}, so it is not a finished dataset" if folder.is_dir() else "is no folder"
        raise UserError(f"{folder} {state}. Give the --out folder of a finished `noisemill build`.")
    return decode_description(path.read_bytes(), path)
