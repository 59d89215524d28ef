"""The recordings that a dataset's splits hold, and those that its earlier versions held, as its records give them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....manifests.duplicates.fingerprints import VERSION
from ....manifests.duplicates.matching import RecordingEntry
from ....recipes.schema import GroupKind
from ..folder import MANIFESTS, Dataset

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


def recordings_of(dataset: Dataset) -> list[RecordingEntry]:
    """Every group has at least one. A dataset may lack their fingerprints, or even their names."""
    return _recordings(dataset, _files(dataset))


def recordings_to_match(old: Dataset, new: Dataset) -> tuple[list[RecordingEntry], list[RecordingEntry]]:
    """As `recordings_of` each. Of the files that both hold unchanged, one stands for all of its group and splits."""
    with ThreadPoolExecutor() as pool:
        before, after = pool.map(_files, (old, new))
        places = pc.index_in(after["name"], before["name"].combine_chunks())
        theirs = before.take(places)
        is_same = reduce(pc.and_, (pc.equal(after[name], theirs[name]) for name in ("kind", "group", "sha256")))
        labels = {**{name: after[name] for name in ("kind", "group", "split")}, "old_split": theirs["split"]}
        same = pa.table({**labels, "old": places, "new": np.arange(len(after))}).filter(is_same)
        firsts = same.group_by(list(labels), use_threads=False).aggregate([("new", "min")])["new_min"]
        needless = same.filter(pc.invert(pc.is_in(same["new"], firsts.combine_chunks())))
        kept = [
            files.take(np.delete(np.arange(len(files)), needless[side].to_numpy()))
            for side, files in (("old", before), ("new", after))
        ]
        first, second = pool.map(_recordings, (old, new), kept)
    return first, second


def _files(dataset: Dataset) -> pa.Table:
    """Kind, name, group, sha256 and split. The split is null where the group's says it all."""
    parts = [(GROUP_KINDS[source.role], dataset.files_of(source.name)) for source in dataset.description.recipe.sources]
    files = pa.concat_tables(table.add_column(0, "kind", pa.repeat(kind, len(table))) for kind, table in parts)
    speakers = [group for kind, group, _ in dataset.groups() if kind == "speaker"]
    if len(set(speakers)) == len(speakers):
        return files.append_column("split", pa.nulls(len(files), pa.string()))
    # Where splits share a speaker, each recording is still in only one.
    index = dataset.index(columns=["split", "source", "path", "part"])
    names = pc.binary_join_element_wise(index["source"], index["path"], "/")
    names = pc.coalesce(pc.binary_join_element_wise(names, index["part"].cast(pa.string()), "#"), names)
    return files.append_column("split", index["split"].take(pc.index_in(files["name"], names.combine_chunks())))


def _recordings(dataset: Dataset, files: pa.Table) -> list[RecordingEntry]:
    listed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for kind, group, split in sorted(dataset.groups()):
        listed[kind, group].append(split)
    official = set(dataset.test_sets)
    groups = {key: RecordingEntry(*key, tuple(splits), official.issuperset(splits)) for key, splits in listed.items()}
    by_name = dataset.file_fingerprints(files["name"])
    prints = [by_name.get(name, b"") for name in files["name"].to_pylist()]
    recordings = [
        RecordingEntry(
            of_group.kind,
            of_group.group,
            (split,) if split else of_group.splits,
            of_group.is_official,
            name,
            sha256,
            fingerprint,
        )
        for kind, name, group, sha256, split, fingerprint in zip(*files.to_pydict().values(), prints, strict=True)
        if (of_group := groups.get((kind, group)))
    ]
    recordings += (entry for split in dataset.description.frozen for entry in recordings_of(dataset.origin(split)))
    with_files = {recording[:2] for recording in recordings}
    return [*recordings, *(of_group for key, of_group in groups.items() if key not in with_files)]


def absent_from(dataset: Dataset) -> list[RecordingEntry]:
    """What the datasets that it reused had and it has not, with the splits to which they would return."""
    if ABSENT not in dataset.description.checksums:
        return []
    table = dataset.read_table(ABSENT)
    is_comparable = table.schema.metadata[b"version"] == ABSENT_SCHEMA.metadata[b"version"]
    return [
        RecordingEntry(kind, group, tuple(splits), is_official, name, sha256, fingerprint if is_comparable else b"")
        for kind, group, splits, is_official, name, sha256, fingerprint in zip(*table.to_pydict().values(), strict=True)
    ]


def write_absent(recordings: Sequence[RecordingEntry], file: IO[bytes]) -> None:
    table = pa.table(
        [[recording[column] for recording in recordings] for column in range(len(ABSENT_SCHEMA))], ABSENT_SCHEMA
    )
    pq.write_table(table, file, use_dictionary=["kind", "group"], write_statistics=False)
