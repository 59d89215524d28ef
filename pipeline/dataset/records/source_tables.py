"""Parses the records that list a dataset's source files: their groups, hashes and fingerprints."""

import gzip

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj
import pyarrow.parquet as pq

SUPERVISION = pa.schema({"id": pa.string(), "custom": pa.struct({"group": pa.string(), "sha256": pa.string()})})


def parse_files(supervisions: bytes) -> pa.Table:
    """The name, group and sha256 of each file or part in a manifest, which is gzipped JSON lines."""
    table = SUPERVISION.empty_table()
    if lines := gzip.decompress(supervisions):
        parsing = pj.ParseOptions(SUPERVISION, unexpected_field_behavior="ignore")
        table = pj.read_json(pa.BufferReader(lines), pj.ReadOptions(False, block_size=1 << 26), parsing)
    names = pc.list_element(pc.split_pattern(table["id"], "#", max_splits=1, reverse=True), 0)
    files = pa.table([names, *table["custom"].flatten()], ["name", "group", "sha256"])
    if files["group"].null_count or files["sha256"].null_count:
        raise ValueError("a line has no group or no sha256")
    return files.group_by(files.column_names, use_threads=False).aggregate([])


def look_up_fingerprints(file: pq.ParquetFile, names: pa.ChunkedArray) -> dict[str, bytes]:
    """A batch at a time, since a large dataset's fingerprints take gigabytes and few may be wanted."""
    is_wanted = pc.is_in(file.read(["name"], use_threads=False)["name"], names.combine_chunks()).combine_chunks()
    fingerprints, start = dict[str, bytes](), 0
    for batch in file.iter_batches(columns=["name", "fingerprint"], use_threads=False):
        fingerprints.update(zip(*batch.filter(is_wanted[start : start + len(batch)]).to_pydict().values(), strict=True))
        start += len(batch)
    return fingerprints
