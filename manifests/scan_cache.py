"""What a scan found, kept by each file's contents, so that an unchanged file is not decoded, nor fetched, again."""

from collections.abc import Mapping
from itertools import islice
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from .audio.probe import Probe

SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "key": pa.string(),
        "probe": pa.binary(),
        "fingerprint": pa.large_binary(),
        "voiceprint": pa.binary(),
        "hashes": pa.string(),
        "version": pa.string(),
        "noise_fingerprint": pa.large_binary(),
    }
)
ROWS_PER_GROUP = 16384
_PROBE: TypeAdapter[Probe | str] = TypeAdapter(Probe | str)


class ScanEntry(NamedTuple):
    key: str  # A hash of the file's bytes and of all else that shapes its probe.
    probe: Probe | str
    fingerprint: bytes = b""
    voiceprint: bytes = b""
    hashes: str = ""  # The SHA-256 of the file and of a pair's clean side, with a space between.
    version: str = ""  # Of those files in their remote store, where that tells one.
    noise_fingerprint: bytes = b""  # Of what a pair adds to its clean side.


ScanCache = Mapping[str, ScanEntry]  # By the file's name.


def write_scan_cache(cache: ScanCache, file: IO[bytes]) -> None:
    entries = iter(cache.items())
    with pq.ParquetWriter(file, SCHEMA, write_page_checksum=True) as writer:
        while batch := list(islice(entries, ROWS_PER_GROUP)):
            rows = [(name, key, _PROBE.dump_json(probe), *rest) for name, (key, probe, *rest) in batch]
            writer.write_table(pa.table(list(zip(*rows, strict=True)), SCHEMA))


def read_scan_cache(file: IO[bytes]) -> dict[str, ScanEntry]:
    batches = pq.ParquetFile(file, page_checksum_verification=True).iter_batches(ROWS_PER_GROUP, use_threads=False)
    return {
        name: ScanEntry(key, _PROBE.validate_json(probe), *rest)
        for batch in batches
        for name, key, probe, *rest in zip(*batch.to_pydict().values(), strict=True)
    }
