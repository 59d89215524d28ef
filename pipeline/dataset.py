"""A finished dataset on disk."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..recipes.errors import UserError
from .files import Location, locate

FORMAT_VERSION = 2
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
FIELDS_BY_ENCODER = {"semantic": ("semantic",), "speaker": ("speaker", "positives", "negatives")}


class Dataset:
    def __init__(self, folder: str | Location, description: dict[str, Any] | None = None) -> None:
        """`folder` is a path or an fsspec URL. A build gives the `description` that it is about to write."""
        self.folder = locate(folder)
        self.description = description or _read_description(self.folder)
        self.has_sample_checksums = self.description["format_version"] > 1  # The index's crc32 column.

    @property
    def sample_rate(self) -> int:
        return self.description["recipe"]["sample_rate"]

    @property
    def encoders(self) -> dict[str, dict[str, Any]]:
        """The identity of each encoder that was used, by kind: semantic, speaker."""
        return self.description["encoders"]

    @property
    def splits(self) -> list[str]:
        return list(self.description["splits"])

    @property
    def test_sets(self) -> list[str]:
        """The splits that are a corpus's official test sets."""
        return [name for name, totals in self.description["splits"].items() if totals.get("is_test_set")]

    def groups(self) -> list[tuple[str, str, str]]:
        """The rows of splits.csv: kind, group and split."""
        try:
            rows = csv.reader(io.StringIO((self.folder / SPLITS).read_bytes().decode(), newline=""))
            return [(kind, group, split) for kind, group, split in rows][1:]
        except (OSError, ValueError, csv.Error) as error:
            raise UserError(f"Cannot read {self.folder / SPLITS} ({error}). Restore it or build again.") from None

    def source_files(self) -> list[tuple[str, str]]:
        """The group and the hash of each file that the manifests list. Empty in a copy that lacks them."""
        files: set[tuple[str, str]] = set()
        for source in self.description["recipe"]["sources"]:
            if not (path := self.folder / MANIFESTS / f"{source['name']}_supervisions.jsonl.gz").is_file():
                continue
            try:
                with path.open("rb") as file, gzip.open(file) as lines:
                    described = (json.loads(line)["custom"] for line in lines)
                    files.update((own["group"], f"sha256:{own['sha256'][:16]}") for own in described)
            except (OSError, EOFError, zlib.error, ValueError, KeyError) as error:
                raise UserError(f"Cannot read {path} ({error}). Restore it or build again.") from None
        return sorted(files)

    def fields(self, split: str) -> list[str]:
        """The members that every sample of the split has."""
        audio = ["noisy", "clean"] if self._split(split).get("has_references", True) else ["noisy"]
        return [*audio, "json", *(name for kind in self.encoders for name in FIELDS_BY_ENCODER[kind])]

    def _split(self, split: str) -> dict[str, Any]:
        if split not in self.splits:
            raise UserError(f"{self.folder} has no split {split}. It has {', '.join(self.splits)}.")
        return self.description["splits"][split]

    def index(self, split: str | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        if split is not None:
            self._split(split)
        filters = None if split is None else [("split", "==", split)]
        try:
            with (self.folder / INDEX).open("rb") as file:
                table = pq.read_table(file, columns=columns and list(columns), filters=filters, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"Cannot read {self.folder / INDEX} ({error}). Restore it or build again.") from None
        expected = sum(shard["samples"] for shard in self.description["shards"] if split in (None, shard["split"]))
        if len(table) != expected:
            raise UserError(f"{self.folder / INDEX} lists {len(table)} of {expected} samples. Restore it.")
        return table

    def check_sizes(self, split: str | None = None) -> None:
        """A tar that was cut short would otherwise read as a smaller shard."""
        for shard in self.description["shards"]:
            path = self.folder / shard["path"]
            if split in (None, shard["split"]) and (not path.is_file() or path.stat().st_size != shard["bytes"]):
                raise UserError(
                    f"{path} is missing, or is not the {shard['bytes']} bytes that were written. "
                    "Restore it, or build into a new folder."
                )


def encode_groups(rows: Iterable[tuple[str, str, str]]) -> bytes:
    """The bytes of splits.csv, which `Dataset.groups` reads."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([("kind", "group", "split"), *rows])
    return text.getvalue().encode()


def _read_description(folder: Location) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        state = f"has no {DESCRIPTION}, so it is not a finished dataset" if folder.is_dir() else "is no folder"
        raise UserError(f"{folder} {state}. Give the --out folder of a finished `noisemill build`.")
    try:
        description = json.loads(path.read_bytes())
        if (version := description["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise UserError(f"{path} has format {version}, and this noisemill reads 1 to {FORMAT_VERSION}. Upgrade it.")
        if {"recipe", "encoders", "splits", "shards"} <= description.keys():
            return description
    except (ValueError, KeyError, TypeError):
        pass
    raise UserError(f"{path} is damaged, or is not noisemill's. Restore it or build again.")
