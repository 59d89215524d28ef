"""What a dataset remembers of its sources, so that a later build need not fetch them, or even have them.

A record that is missing or damaged costs only time.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....common.code_hashes import mixing_version
from ....common.files import Location
from ....common.seeding import digest
from ....common.streams.objects import Blob
from ....manifests.scan_cache import ScanCache, read_scan_cache
from ....recipes.corpora import CORPORA
from ....recipes.corpora.base import BaseSource, Listing, Pair, Part, Skip, SourceFile, StoredSource, Workspace
from ....recipes.corpora.cells import Cell, CommaCell, Value
from ...dataset.folder import CACHE, SCAN_CACHE

COMPARISONS = f"{CACHE}/copies.json.gz"
VOICES = f"{CACHE}/voices.parquet"
NOT_LISTING = {"licence", "hours", "max_skipped_share"}
CELLS: dict[str, type[Cell]] = {"cell": Cell, "comma": CommaCell}


class SourceCache:
    def __init__(self, folders: Sequence[Location] = (), stands_in: bool = False) -> None:
        """The first of `folders` that has a record gives it. With `stands_in`, a source may be gone."""
        self._folders, self._stands_in = folders, stands_in
        self.records: dict[str, bytes] = {}  # The listings, for the new dataset, by path.
        self.gone: list[str] = []  # The sources that it has stood in for.

    @cached_property
    def scans(self) -> ScanCache:
        for folder in self._folders:
            with suppress(OSError, ValueError), (folder / SCAN_CACHE).open("rb") as file:
                return read_scan_cache(file)
        return {}

    @cached_property
    def comparisons(self) -> dict[str, bool]:
        """Whether two moments that fingerprints matched have one waveform."""
        return next((verdicts for _, verdicts in self._read(COMPARISONS)), {})

    def voices(self) -> dict[str, bytes]:
        """What speaker encoders made of stretches of speech. Keys say which encoder, so each folder adds its own."""
        pieces: dict[str, bytes] = {}
        for folder in self._folders:
            with suppress(OSError, ValueError, KeyError), (folder / VOICES).open("rb") as file:
                table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
                pieces.update(zip(table["key"].to_pylist(), table["piece"].to_pylist(), strict=True))
        return pieces

    def stands_in_for(self, source: BaseSource, workspace: Workspace) -> bool:
        if not (self._stands_in and isinstance(source, StoredSource)):
            return False
        return workspace.tree.is_gone(source.path) and self._saved(source) is not None

    def listing(self, source: BaseSource, workspace: Workspace) -> Listing:
        """With its blobs."""
        if not isinstance(source, StoredSource):
            return _listed(source, workspace)
        path, is_gone = _path_of(source), self.stands_in_for(source, workspace)
        version = "" if is_gone or source.corpus not in CORPORA.ours else workspace.tree.version_at(source.path)
        version = version and digest(version, mixing_version())
        if (is_gone or version) and (saved := self._saved(source)) and (is_gone or saved[1]["version"] == version):
            listing = _decoded(saved[1])
            if is_gone:
                self.gone.append(source.name)
                listing.blobs = dict.fromkeys(_locations(listing))
            if is_gone or all(_is_under(blob, source.path) for blob in map(listing.blobs.get, _locations(listing))):
                self.records[path] = saved[0]
                return listing
        listing = _listed(source, workspace)
        if source.keep is None:  # Or the dataset would hold the rows that `keep` is there to leave out.
            version = version if workspace.tree.stayed_within(source.path) else ""
            self.records[path] = _packed({"keys": _keys_of(source), "version": version, **_encoded(listing)})
        return listing

    def _saved(self, source: StoredSource) -> tuple[bytes, Any] | None:
        return next((saved for saved in self._read(_path_of(source)) if saved[1]["keys"] == _keys_of(source)), None)

    def _read(self, path: str) -> Iterator[tuple[bytes, Any]]:
        for folder in self._folders:
            with suppress(OSError, EOFError, ValueError, zlib.error):
                yield (data := (folder / path).read_bytes()), json.loads(gzip.decompress(data))


def comparisons_record(verdicts: dict[str, bool]) -> dict[str, bytes]:
    return {COMPARISONS: _packed(verdicts)} if verdicts else {}


def voices_record(pieces: Mapping[str, bytes]) -> dict[str, bytes]:
    keys = sorted(pieces)
    table = pa.table({"key": pa.array(keys, pa.string()), "piece": pa.array(map(pieces.get, keys), pa.large_binary())})
    pq.write_table(table, file := io.BytesIO(), write_page_checksum=True, use_dictionary=False)
    return {VOICES: file.getvalue()}


def _listed(source: BaseSource, workspace: Workspace) -> Listing:
    listing = source.listing(workspace)
    blobs = workspace.tree.blobs(_locations(listing))
    if not isinstance(source, StoredSource):  # Files that it has just made have a new version in each build.
        blobs = {location: blob._replace(version="") for location, blob in blobs.items()}
    listing.blobs = {location: blob for location, blob in blobs.items() if blob != Blob(location)}
    return listing


def _locations(listing: Listing) -> list[str]:
    return [location for file in listing.files for location in file.locations]


def _is_under(blob: Blob | None, path: str) -> bool:
    """Nothing outside the recipe's own path is fetched on a dataset's word."""
    base = re.split(r"[*?\[{]", path)[0]
    return blob is not None and (blob.container.startswith(base) or path.startswith(f"{blob.container}/"))


def _path_of(source: StoredSource) -> str:
    return f"{CACHE}/{source.name}.listing.json.gz"


def _keys_of(source: StoredSource) -> str:
    return digest(source.model_dump(mode="json", exclude=NOT_LISTING))


def _packed(record: object) -> bytes:
    return gzip.compress(json.dumps(record).encode(), compresslevel=1, mtime=0)


def _encoded(listing: Listing) -> dict[str, Any]:
    def cell(value: Value) -> object:
        return ["comma" if isinstance(value, CommaCell) else "cell", value] if isinstance(value, Cell) else value

    def fields(file: SourceFile) -> dict[str, Any]:
        columns = {name: cell(value) for name, value in file.columns.items()}
        nested = {"part": file.part and vars(file.part), "pair": file.pair and vars(file.pair), "columns": columns}
        return vars(file) | nested

    return {
        "files": list(map(fields, listing.files)),
        "skipped": list(map(vars, listing.skipped)),
        "reserved": sorted(listing.reserved),
        "pieces": listing.pieces,
        "blobs": listing.blobs,
    }


def _decoded(record: dict[str, Any]) -> Listing:
    def file(part: Any, pair: Any, columns: dict[str, Any], **plain: Any) -> SourceFile:
        cells = {
            name: CELLS[value[0]](value[1]) if isinstance(value, list) else value for name, value in columns.items()
        }
        pair = pair and replace(Pair(**pair), noise_groups=tuple(pair["noise_groups"]))
        return SourceFile(**plain, part=part and Part(**part), pair=pair, columns=cells)

    return Listing(
        [file(**fields) for fields in record["files"]],
        [Skip(**skip) for skip in record["skipped"]],
        set(record["reserved"]),
        [(first, second) for first, second in record["pieces"]],
        {location: Blob(*blob) for location, blob in record["blobs"].items()},
    )
