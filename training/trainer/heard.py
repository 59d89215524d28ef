"""The fingerprints of the recordings that a run has heard, by which the leak check knows them in any other form."""

import io
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow.parquet as pq

from ...manifests.duplicates.fingerprint_table import FINGERPRINTS, Print, read_prints, write_prints
from ...pipeline.dataset.folder import MANIFESTS, SCAN_CACHE, Dataset, manifest_path
from ...pipeline.files import write_atomically
from ...recipes.errors import UserError

# Stands in a run's record for recordings whose fingerprints were not to be had.
UNKNOWN = Print("", "", b"")


def record_fingerprints(run: Path, dataset: Dataset, origin: Path | None) -> None:
    """`origin` is the folder of the weights that the run starts from."""
    prints = [*split_prints(dataset, ["train"]), *(run_prints(origin) if origin else ())]
    with write_atomically(run / FINGERPRINTS) as file:
        write_prints(list(dict.fromkeys(prints)), file)


def run_prints(run: Path) -> list[Print]:
    if not (path := run / FINGERPRINTS).exists():
        return [UNKNOWN]
    try:
        with path.open("rb") as file:
            return _or_unknown(read_prints(file))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it.") from None


def split_prints(dataset: Dataset, splits: Collection[str]) -> list[Print]:
    """Of the splits' speech, noises and RIRs."""
    if dataset.description.has_checksums:
        prints = read_prints(io.BytesIO(dataset.read_record(f"{MANIFESTS}/{FINGERPRINTS}")))
    else:
        prints = _scanned_prints(dataset)
    groups = {group for kind, group, split in dataset.groups() if split in splits and kind != "speaker"}
    # Speech goes by file, since a recipe may let splits share speakers.
    names = {name for split in splits for name in _speech_names(dataset, split)} if prints else set()
    return _or_unknown([own for own in prints if own.name in names or own.group in groups])


def _speech_names(dataset: Dataset, split: str) -> list[str]:
    rows = dataset.index(split, ["source", "path", "part"]).to_pylist()
    return [f"{row['source']}/{row['path']}" + (f"#{row['part']}" if row["part"] else "") for row in rows]


def _scanned_prints(dataset: Dataset) -> list[Print]:
    """Format 2 has them only in its scan's cache."""
    try:
        with (dataset.folder / SCAN_CACHE).open("rb") as file:
            cache = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True).read(
                ["name", "fingerprint"], False
            )
    except (OSError, ValueError):
        return []
    scans = dict(zip(*cache.to_pydict().values(), strict=True))
    groups: dict[str, str] = {}
    for source in dataset.description.recipe.sources:
        if not (dataset.folder / manifest_path(source.name, "supervisions")).is_file():
            return []
        listed = map(json.loads, dataset.manifest(source.name, "supervisions"))
        groups |= {own["id"].rpartition("#")[0]: own["custom"]["group"] for own in listed}
    return [Print(name, group, scans[name]) for name, group in groups.items() if name in scans]


def _or_unknown(prints: Sequence[Print]) -> list[Print]:
    return list(prints) if any(own.fingerprint for own in prints) else [UNKNOWN]
