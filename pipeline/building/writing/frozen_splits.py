"""Copies a frozen split from the reused dataset: its shards, and the records of the build that mixed it."""

import gzip
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from ....common.files import write_atomically
from ....common.mapping import working_on
from ....manifests.lhotse_manifests import KINDS
from ...dataset.folder import FROZEN, ROOMS, manifest_path
from ...dataset.records.description import ShardEntry
from ...dataset.storage.members import audio_members
from ...dataset.storage.shards import index_row
from ...dataset.storage.spans import Damaged, SampleSpan
from ...executor.trail import leaving_trail
from ..output.completion import CompletionMarker, write_marker
from ..output.output_folder import Output
from ..planning.split_records import SplitRecords
from .tasks import PlannedFile, task


def write_origin(records: SplitRecords, output: Output) -> dict[str, Any]:
    """Writes the split's manifests and simulated files. Returns its part of the description of its own build."""
    split, described, checksums = records.name, records.origin.description, {}
    for path, data in _files(records):
        with output.write_record(inside := f"{FROZEN}/{split}/{path}") as file:
            file.write(data)
        checksums[path] = output.checksums[inside]
    changes = {
        "splits": {split: records.totals},
        "sources": {name: totals for name, totals in described.sources.items() if name in records.files},
        "joins": tuple(records.joins),
        "voices": records.voices,
        "shards": tuple(shard for shard in described.shards if shard.split == split),
        "checksums": dict(sorted(checksums.items())),
        **{"hours": {}, "skipped": {}, "curation": None, "moved": (), "remix_files": (), "frozen": {}},
    }
    return described.model_copy(update=changes).model_dump(mode="json", exclude_unset=True)


def _files(records: SplitRecords) -> Iterator[tuple[str, bytes]]:
    """With nothing of the other splits, whose files a later version may be meant to forget."""
    for source, names in sorted(records.files.items()):
        for kind in KINDS:
            yield manifest_path(source, kind), gzip.compress(b"".join(records.manifest(source, kind)), 6, mtime=0)
        for name in sorted(names):  # Another seed simulates other files under the same names.
            if (path := f"{ROOMS}/{name}") in records.origin.description.checksums:
                yield path, records.origin.read_record(path)


@task
def copy_shard(file: PlannedFile, entry: ShardEntry, spans: Sequence[SampleSpan]) -> CompletionMarker:
    """Its rows are taken from the samples again, since today's index may have other columns."""
    rows, sha256, shard = [], hashlib.sha256(), spans[0].shard
    with leaving_trail():
        working_on("copying", file.path)
        with shard.open("rb") as original, write_atomically(file.dataset / file.path) as copy:
            for span in spans:
                if not span.is_sound(data := original.read(span.size)):
                    raise span.damage("its checksum differs")
                metadata = span.stored(data, ["json"])["json"]
                rows.append(index_row(metadata, file.path, span.offset, data, audio_members(data, span.key)))
                copy.write(data)
                sha256.update(data)
            copy.write(end := original.read())
            sha256.update(end)
            if sha256.hexdigest() != entry.sha256:
                raise Damaged(f"{shard} is damaged (its sha256 differs). Restore it.")
        return write_marker(file.dataset, CompletionMarker(file.plan, entry.model_dump(), rows))
