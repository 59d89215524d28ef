"""A few seconds of some source files, kept in the dataset so that its report can play what no sample holds."""

import io
from collections.abc import Mapping
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from ....common.seeding import digest
from ....manifests.clips import Clip
from ..folder import MANIFESTS, Dataset
from ..storage.shards import encode_flac

EXCERPTS = f"{MANIFESTS}/excerpts.parquet"
MOST_TIES_PLAYED = 4
SECONDS, PEAK = 4, 23000  # 3 dB under 16-bit audio's full scale.


def excerpt_key(clip: Clip) -> str:
    return digest(clip.sha256, clip.channel, clip.sample_rate, clip.start, clip.num_samples)[:16]


def encoded_excerpts(dataset: Dataset) -> dict[str, bytes]:
    """By key, to spare a later build reading those files again."""
    rows = dataset.read_table(EXCERPTS).to_pylist() if EXCERPTS in dataset.description.checksums else []
    return {row["key"]: row["flac"] for row in rows if "key" in row}


def write_excerpts(clips: Mapping[str, Clip], known: Mapping[str, bytes], file: IO[bytes]) -> None:
    """Each under its label, and all at one peak level."""
    keys = list(map(excerpt_key, clips.values()))
    encoded = [known.get(key) or _encode(clip) for key, clip in zip(keys, clips.values(), strict=True)]
    schema = pa.schema({"label": pa.string(), "flac": pa.binary(), "key": pa.string()})
    pq.write_table(pa.table([list(clips), encoded, keys], schema), file, write_statistics=False)


def _encode(clip: Clip) -> bytes:
    length = min(clip.num_samples, SECONDS * clip.sample_rate)
    audio = clip.read((clip.num_samples - length) // 2, length)
    return encode_flac(np.rint(audio * (PEAK / max(np.abs(audio).max(), 1e-9))).astype(np.int16), clip.sample_rate)


def read_excerpts(dataset: Dataset) -> dict[str, np.ndarray]:
    if EXCERPTS not in dataset.description.checksums:
        return {}
    rows = dataset.read_table(EXCERPTS).to_pylist()
    return {row["label"]: soundfile.read(io.BytesIO(row["flac"]), dtype="float32")[0] for row in rows}
