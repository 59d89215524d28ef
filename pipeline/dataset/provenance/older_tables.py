"""Puts the table of recordings together from the records of formats 1 to 3. What they do not tell is left empty."""

import csv
import gzip
import io
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj
import pyarrow.parquet as pq

from ....manifests.duplicates.fingerprints import VERSION
from ....manifests.duplicates.matching import RecordingEntry
from ....recipes.schema import GROUP_KINDS
from ..folder import MANIFESTS, SCAN_CACHE, Dataset, manifest_path
from .holdings import PAIR_NOISE, SCHEMA, Holdings, Terms, comparable, tabulate

FINGERPRINTS = "fingerprints.parquet"
FORMAT_2_FINGERPRINTS = 2  # Their version, which its cache does not state.
SUPERVISION = pa.schema({"id": pa.string(), "custom": pa.struct({"group": pa.string(), "sha256": pa.string()})})
FILE, UNRECORDED = "file", "unrecorded"  # Kinds in a run's splits.csv: a file's hash, and unknown starting weights.


def table_of_older_dataset(dataset: Dataset) -> pa.Table:
    groups, sources = _groups(dataset.groups(), dataset.test_sets), dataset.description.recipe.sources
    files = pa.concat_tables(_files_of(dataset, source.name, source.role) for source in sources)
    places = pc.index_in(_keys(files), _keys(groups).combine_chunks())
    files, listed = files.filter(pc.is_valid(places)), groups.take(places.drop_null())
    names, splits, prints = files["name"], listed["splits"], _fingerprints(dataset)
    if "speaker" not in dataset.description.recipe.splits.disjoint:  # Each recording is still in only one split.
        index = dataset.index(columns=["split", "source", "path", "part"])
        paths = pc.binary_join_element_wise(index["source"], index["path"], "/")
        paths = pc.coalesce(pc.binary_join_element_wise(paths, index["part"].cast(pa.string()), "#"), paths)
        splits = pc.coalesce(pc.split_pattern(index["split"], "\0").take(pc.index_in(names, paths)), splits)
    fingerprints = prints["fingerprint"].take(pc.index_in(names, prints["name"])).fill_null(b"")
    columns = {name: files[name] for name in files.column_names}
    columns["clean_sha256"] = pa.repeat("", len(files))
    table = pa.table(columns | {"splits": splits, "is_official": listed["is_official"], "fingerprint": fingerprints})
    pairs = table.filter(pc.field("role") == "pairs").select(["splits", "is_official", "name"]).to_pydict().values()
    noises = [RecordingEntry("noise", "", *pair)._replace(role=PAIR_NOISE) for pair in zip(*pairs, strict=True)]
    without_files = groups.filter(pc.invert(pc.is_in(_keys(groups), _keys(files))))
    return pa.concat_tables([table.select(SCHEMA.names).cast(SCHEMA), without_files, tabulate(noises)])


def holdings_of_older_run(groups_csv: bytes, fingerprints: pa.Table | None) -> list[Holdings]:
    """Its splits.csv has the start of each file's hash, and does not say of which group or split that file is."""
    rows = [row for row in csv.reader(io.StringIO(groups_csv.decode(errors="replace"), newline="")) if len(row) == 3]
    groups = [(kind, group, split) for kind, group, split in rows[1:] if kind != UNRECORDED]
    hashes = [group for kind, group, _ in groups if kind == FILE]
    recordings = [RecordingEntry(FILE, name, name=name, sha256=name.partition(":")[2]) for name in hashes]
    kinds = {group: kind for kind, group, split in groups if split == "train"}
    prints = comparable(fingerprints).to_pylist() if fingerprints else []
    recordings += (
        RecordingEntry(kinds[row["group"]], splits=("train",), **row) for row in prints if row["group"] in kinds
    )
    is_partly_known = any(row["fingerprint"] for row in prints) and not all(row["name"] for row in prints)
    terms = Terms(
        held_out=sorted({split for *_, split in groups} - {"train"}),
        gaps=["Some of the recordings of training have no fingerprints."] * is_partly_known,
    )
    origins = [unrecorded(group) for kind, group, _ in rows if kind == UNRECORDED]
    return [Holdings(pa.concat_tables([_groups(groups), tabulate(recordings)]), terms), *origins]


def unrecorded(weights: str) -> Holdings:
    gap = f"{weights} has no record of what it trained on."
    return Holdings(tabulate([]), Terms(gaps=[gap], is_unrecorded=True))


def _groups(rows: Iterable[tuple[str, str, str]], official: Sequence[str] = ()) -> pa.Table:
    listed = defaultdict(list)
    for kind, group, split in sorted(set(rows)):
        listed[kind, group].append(split)
    return tabulate([RecordingEntry(*key, (*splits,), {*splits} <= {*official}) for key, splits in listed.items()])


def _keys(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(table["kind"], table["group"], " ")


def _files_of(dataset: Dataset, source: str, role: str) -> pa.Table:
    """Each file or part in a source's manifest, which formats 1 and 2 may lack."""
    path, table = manifest_path(source, "supervisions"), SUPERVISION.empty_table()
    is_there = dataset.description.has_checksums or (dataset.folder / path).is_file()
    try:
        if is_there and (lines := gzip.decompress(dataset.read_record(path))):
            parsing = pj.ParseOptions(SUPERVISION, unexpected_field_behavior="ignore")
            table = pj.read_json(pa.BufferReader(lines), pj.ReadOptions(False, block_size=1 << 26), parsing)
        names = pc.list_element(pc.split_pattern(table["id"], "#", max_splits=1, reverse=True), 0)
        files = pa.table([names, *table["custom"].flatten()], ["name", "group", "sha256"])
        if files["group"].null_count or files["sha256"].null_count:
            raise ValueError("a line has no group or no sha256")
    except (OSError, EOFError, ValueError, zlib.error, pa.ArrowException) as error:
        raise dataset.damaged(path, error) from None
    files = files.group_by(files.column_names, use_threads=False).aggregate([])
    files = files.append_column("kind", pa.repeat(GROUP_KINDS[role], len(files)))
    return files.append_column("role", pa.repeat(role, len(files)))


def _fingerprints(dataset: Dataset) -> pa.Table:
    """Format 2 has them only in its scan's cache, and format 1 has none."""
    if dataset.description.has_checksums:
        return comparable(dataset.read_table(f"{MANIFESTS}/{FINGERPRINTS}"))
    if VERSION == FORMAT_2_FINGERPRINTS:
        with suppress(OSError, ValueError, KeyError), (dataset.folder / SCAN_CACHE).open("rb") as file:
            cache = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            return cache.read(["name", "fingerprint"], use_threads=False).select(["name", "fingerprint"])
    return SCHEMA.empty_table()
