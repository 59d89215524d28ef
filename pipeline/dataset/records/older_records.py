"""What stands in for the checksums and columns that the records of formats 1 and 2 lack.

Only `Dataset` calls this, as it opens a record.
"""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from .description import Description

SINCE_FORMAT_2 = pa.schema({"crc32": pa.uint32(), "part": pa.string()})


def find_groups_fault(groups: Iterable[tuple[str, str, str]], description: Description) -> str | None:
    counts = Counter((kind, split) for kind, _, split in set(groups))
    for split, totals in description.splits.items():
        for kind, count in totals.groups.items():
            if (listed := counts[kind, split]) != count:
                return f"it gives {split} {listed} of its {count} {kind}s"
    return None


def find_index_fault(file: pq.ParquetFile, description: Description) -> str | None:
    index = file.read(["split", "shard", "num_samples", "duration_s"], use_threads=False)
    shards = Counter(zip(index["split"].to_pylist(), index["shard"].to_pylist(), strict=True))
    if shards != (expected := Counter({(shard.split, shard.path): shard.samples for shard in description.shards})):
        return f"it lists {(shards & expected).total()} of {expected.total()} samples"
    sample_rate = description.recipe.sample_rate
    sums = index.group_by("split", use_threads=False).aggregate([("num_samples", "sum"), ("duration_s", "sum")])
    for row in sums.to_pylist():
        lengths = (row["num_samples_sum"] or 0) / sample_rate, row["duration_s_sum"] or 0
        seconds = description.splits[row["split"]].seconds
        if not all(abs(length - seconds) < 0.5 / sample_rate for length in lengths):
            return f"the lengths of {row['split']} do not add up to its {seconds:g} s"
    return None


def with_null_columns(index: pa.Table, description: Description) -> pa.Table:
    """A sample of format 1 has no checksum, and is never a part of a file."""
    for column in SINCE_FORMAT_2 if description.format_version == 1 else ():
        if column.name not in index.column_names:
            index = index.append_column(column, pa.nulls(len(index), column.type))
    return index
