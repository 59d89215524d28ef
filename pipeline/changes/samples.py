"""The samples of two datasets, by what changed in them. Their indexes are compared column by column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..dataset.folder import Dataset

# The index's columns for each thing that can change. A column that either index lacks is not compared.
COLUMNS = {
    "input": ("noisy_crc32",),
    "target": ("clean_crc32",),
    "split": ("split",),
    "speech": ("offset_s", "num_samples", "speed"),
    "band": ("band_hz",),
    "noise": ("mixture", "noise_groups", "babble_speakers"),
    "talker": ("talker_speaker", "talker_key", "talker_db", "talker_share"),
    "enrolment": ("enrolment_key", "enrolment_s"),
    "stems": ("stems_gain",),
    "room": ("room", "rt60_s"),
    "snr": ("snr_db",),
    "level": ("level_dbfs",),
    "distortions": ("distortions",),
    "labels": ("speaker", "language", "text"),
}
OTHER = "other"  # None of the above, as with positives, negatives and embeddings.
BYTES = ("crc32", "byte_length")
EXAMPLES = 3


def compare_samples(old: Dataset, new: Dataset) -> dict[str, Any]:
    """A sample is kept if its key and its bytes are the same, wherever in the shards it now lies."""
    before, after = old.index(), new.index()
    places = pc.index_in(after["key"], before["key"].combine_chunks())
    is_common = pc.is_valid(places)
    places, columns = places.drop_null(), set(before.column_names) & set(after.column_names)

    def differ(names: Sequence[str]) -> np.ndarray:
        is_different = np.zeros(len(places), bool)
        for name in columns.intersection(names):
            is_different |= _differ(before[name].take(places), after[name].filter(is_common))
        return is_different

    changes = {reason: differ(names) for reason, names in COLUMNS.items()}
    is_explained = np.any(list(changes.values()), axis=0)
    changes[OTHER] = differ(BYTES) & ~is_explained
    keys, changed = after["key"].filter(is_common), int((is_explained | changes[OTHER]).sum())
    # Where samples have no checksums, only the same shards show that nothing else has changed.
    shards = [{shard.sha256 for shard in dataset.description.shards} for dataset in (old, new)]
    return {
        "kept": len(places) - changed,
        "changed": changed,
        "added": len(after) - len(places),
        "removed": len(before) - len(places),
        "by_change": {
            reason: {"samples": int(rows.sum()), "keys": keys.take(np.flatnonzero(rows)[:EXAMPLES]).to_pylist()}
            for reason, rows in changes.items()
            if rows.any()
        },
        "is_audio_compared": "noisy_crc32" in columns,
        "are_bytes_compared": "crc32" in columns or shards[0] == shards[1],
    }


def _differ(first: pa.ChunkedArray, second: pa.ChunkedArray) -> np.ndarray:
    """Row by row. Two nulls are the same."""
    if pa.types.is_list(first.type):  # Arrow does not compare lists.
        first, second = (pc.binary_join(column, "\0") for column in (first, second))
    one_is_null = pc.not_equal(pc.is_null(first), pc.is_null(second))
    return pc.coalesce(pc.not_equal(first, second), one_is_null).to_numpy()
