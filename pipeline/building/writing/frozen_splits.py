"""Copies a frozen split from the reused dataset: its shards, and the records of the build that mixed it."""

import gzip
import hashlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....common.errors import UserError
from ....common.files import write_atomically
from ....common.mapping import working_on
from ....manifests.duplicates.fingerprint_table import FINGERPRINTS, FingerprintRow, write_fingerprints
from ....manifests.lhotse_manifests import KINDS
from ....recipes.schema import FOLDED_SPLIT, Recipe
from ...dataset.folder import FROZEN, INDEX, MANIFESTS, ROOMS, SPLITS, Dataset, encode_groups, manifest_path
from ...dataset.records.description import ShardEntry
from ...dataset.storage.members import audio_members
from ...dataset.storage.shards import index_row
from ...dataset.storage.spans import Damaged, SampleSpan
from ...executor.trail import leaving_trail
from ..output.completion import CompletionMarker, write_marker
from ..output.output_folder import Output
from ..planning.split_records import SplitRecords
from .tasks import PlannedFile, task


def with_frozen(recipe: Recipe, reuse: Dataset | None) -> Recipe:
    """With the reused dataset's `splits.frozen`, unless it has its own. Refuses a split that cannot be kept."""
    if reuse is None:
        return recipe
    if recipe.splits.frozen is None and (inherited := reuse.frozen_splits):
        recipe = recipe.model_copy(update={"splits": recipe.splits.model_copy(update={"frozen": tuple(inherited)})})
    for split in reuse.splits:
        if split in (recipe.splits.frozen or ()):
            if obstacle := _obstacle(recipe, reuse, split):
                raise UserError(
                    f"The split {split} of {reuse.folder} cannot stay frozen: {obstacle}. To give up its samples, set "
                    "splits.frozen to a list without it, such as []."
                )
            reuse.check_sizes(split)
    return recipe


def _obstacle(recipe: Recipe, reuse: Dataset, split: str) -> str | None:
    if not reuse.description.has_checksums:
        return "its format is too old for an audit to prove it. Build the next version first, and freeze that"
    if reuse.sample_rate != recipe.sample_rate:
        return f"it is at {reuse.sample_rate} Hz, and a dataset has one sample_rate"
    if split == reuse.training_split:
        return "it is the one to train on"
    return "splits.folds deals it anew" if recipe.splits.folds and split == FOLDED_SPLIT else None


def write_origin(dataset: Dataset, split: str, output: Output) -> dict[str, Any]:
    """Writes the records of a dataset of that one split. Returns its description."""
    records = SplitRecords(dataset, split)
    origin, checksums = records.origin, {}
    for path, data in _copied_records(records) if origin is not dataset else _own_records(records):
        with output.write_record(inside := f"{FROZEN}/{split}/{path}") as file:
            file.write(data)
        checksums[path] = output.checksums[inside]
    described = origin.description
    changes = {
        "splits": {split: described.splits[split]},
        "sources": {name: totals for name, totals in described.sources.items() if records.files[name]},
        "joins": tuple(records.joins),
        "voices": records.voices,
        "shards": tuple(shard for shard in described.shards if shard.split == split),
        "checksums": dict(sorted(checksums.items())),
    }
    of_others = {"hours": {}, "skipped": {}, "curation": None, "moved": (), "remix_files": (), "frozen": {}}
    return described.model_copy(update=changes | of_others).model_dump(mode="json", exclude_unset=True)


def _copied_records(records: SplitRecords) -> Iterator[tuple[str, bytes]]:
    return ((path, records.origin.read_record(path)) for path in records.origin.description.checksums)


def _own_records(records: SplitRecords) -> Iterator[tuple[str, bytes]]:
    """With nothing of the other splits, whose files a later version may be meant to forget."""
    origin, groups = records.origin, {name: group for files in records.files.values() for name, group in files.items()}
    yield SPLITS, encode_groups(records.groups)
    yield INDEX, _parquet(records.index)
    for source in records.files:
        for kind in KINDS:
            yield manifest_path(source, kind), gzip.compress(b"".join(records.manifest(source, kind)), 6, mtime=0)
    prints = origin.file_fingerprints(pa.chunked_array([list(groups)], pa.string()))
    rows = [FingerprintRow(name, group, prints.get(name, b"")) for name, group in sorted(groups.items())]
    write_fingerprints(rows, file := io.BytesIO())
    yield f"{MANIFESTS}/{FINGERPRINTS}", file.getvalue()
    for name in groups:  # Another seed simulates other files under the same names.
        if (path := f"{ROOMS}/{name}") in origin.description.checksums:
            yield path, origin.read_record(path)


def _parquet(table: pa.Table) -> bytes:
    pq.write_table(table.combine_chunks(), file := io.BytesIO())
    return file.getvalue()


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
