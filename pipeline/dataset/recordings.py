"""The recordings that a dataset's splits hold, and those that its earlier versions held, as its records give them."""

import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj
import pyarrow.parquet as pq

from ...manifests.duplicates.fingerprint_table import FINGERPRINTS, read_prints
from ...manifests.duplicates.fingerprints import VERSION
from ...manifests.duplicates.matching import GroupMatch, Recording, match
from ...recipes.errors import UserError
from ...recipes.schema import GroupKind
from .folder import MANIFESTS, SCAN_CACHE, Dataset, manifest_path

# By role.
GROUP_KINDS: Mapping[str, GroupKind] = {"speech": "speaker", "pairs": "speaker", "noise": "noise", "rir": "room"}
ABSENT = f"{MANIFESTS}/absent.parquet"
ABSENT_SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "group": pa.string(),
        "splits": pa.list_(pa.string()),
        "is_official": pa.bool_(),
        "name": pa.string(),
        "sha256": pa.string(),
        "fingerprint": pa.large_binary(),
    },
    metadata={"version": str(VERSION)},
)
SUPERVISION = pa.schema({"id": pa.string(), "custom": pa.struct({"group": pa.string(), "sha256": pa.string()})})
FORMAT_2_FINGERPRINTS = 2  # Their version, which its cache does not state.


def match_groups(old: Dataset, new: Dataset) -> list[GroupMatch]:
    """The groups that two datasets have in common, under any names."""
    return match(recordings_of(old), recordings_of(new)).groups


def recordings_of(dataset: Dataset) -> list[Recording]:
    """Every group has at least one. An older format may lack their fingerprints, or even their names."""
    listed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for kind, group, split in sorted(dataset.groups()):
        listed[kind, group].append(split)
    official = set(dataset.test_sets)
    groups = {key: Recording(*key, tuple(own), official.issuperset(own)) for key, own in listed.items()}
    # Where splits share a speaker, each recording is still in only one.
    is_shared = any(own.kind == "speaker" and len(own.splits) > 1 for own in groups.values())
    spoken, prints = _splits_of_speech(dataset) if is_shared else {}, _fingerprints(dataset)
    recordings = []
    for source in dataset.description.recipe.sources:
        kind = GROUP_KINDS[source.role]
        for name, group, sha256 in zip(*source_files(dataset, source.name).to_pydict().values(), strict=True):
            if own := groups.get((kind, group)):
                splits = spoken.get(name, own.splits)
                recordings.append(Recording(kind, group, splits, own.is_official, name, sha256, prints.get(name, b"")))
    with_files = {own[:2] for own in recordings}
    return [*recordings, *(own for key, own in groups.items() if key not in with_files)]


def source_files(dataset: Dataset, source: str) -> pa.Table:
    """The name, group and sha256 of each file or part in a source's manifest. A copy of an older format may lack it."""
    path, table = manifest_path(source, "supervisions"), SUPERVISION.empty_table()
    if dataset.description.has_checksums or (dataset.folder / path).is_file():
        try:
            if lines := gzip.decompress(dataset.read_record(path)):
                parsing = pj.ParseOptions(SUPERVISION, unexpected_field_behavior="ignore")
                table = pj.read_json(pa.BufferReader(lines), pj.ReadOptions(False, block_size=1 << 26), parsing)
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise UserError(f"{dataset.folder / path} is damaged ({error}). Restore it or build again.") from None
    names = pc.list_element(pc.split_pattern(table["id"], "#", max_splits=1, reverse=True), 0)
    files = pa.table([names, *table["custom"].flatten()], ["name", "group", "sha256"])
    return files.group_by(files.column_names, use_threads=False).aggregate([])


def _splits_of_speech(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    columns = ["split", "source", "path", "part"][: 4 if dataset.description.format_version > 1 else 3]
    return {
        f"{source}/{path}" + "".join(f"#{own}" for own in part if own): (split,)
        for split, source, path, *part in zip(*dataset.index(columns=columns).to_pydict().values(), strict=True)
    }


def _fingerprints(dataset: Dataset) -> dict[str, bytes]:
    if dataset.description.has_checksums:
        prints = read_prints(io.BytesIO(dataset.read_record(f"{MANIFESTS}/{FINGERPRINTS}")))
        return {own.name: own.fingerprint for own in prints}
    try:  # Format 2 has them only in its scan's cache, and format 1 has none.
        with (dataset.folder / SCAN_CACHE).open("rb") as file:
            cache = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            columns = cache.read(["name", "fingerprint"], use_threads=False).to_pydict()
    except (OSError, ValueError):
        return {}
    return dict(zip(*columns.values(), strict=True)) if VERSION == FORMAT_2_FINGERPRINTS else {}


def absent_from(dataset: Dataset) -> list[Recording]:
    """What the datasets that it reused had and it has not, with the splits to which they would return."""
    if ABSENT not in dataset.description.checksums:
        return []
    table = pq.ParquetFile(pa.BufferReader(dataset.read_record(ABSENT)), pre_buffer=False).read(use_threads=False)
    is_comparable = table.schema.metadata[b"version"] == ABSENT_SCHEMA.metadata[b"version"]
    return [
        Recording(kind, group, tuple(splits), is_official, name, sha256, fingerprint if is_comparable else b"")
        for kind, group, splits, is_official, name, sha256, fingerprint in zip(*table.to_pydict().values(), strict=True)
    ]


def write_absent(recordings: Sequence[Recording], file: IO[bytes]) -> None:
    table = pa.table([[own[column] for own in recordings] for column in range(len(ABSENT_SCHEMA))], ABSENT_SCHEMA)
    pq.write_table(table, file, use_dictionary=["kind", "group"], write_statistics=False)
