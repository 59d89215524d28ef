"""A few seconds of some source files, kept in the dataset so that its report can play what no sample holds."""

import io
from collections.abc import Mapping
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from ....manifests.clips import Clip
from ..folder import MANIFESTS, Dataset
from ..storage.shards import encode_flac

EXCERPTS = f"{MANIFESTS}/excerpts.parquet"
MOST_TIES_PLAYED = 4
SECONDS, PEAK = 4, 23000  # 3 dB under 16-bit audio's full scale.


def write_excerpts(clips: Mapping[str, Clip], file: IO[bytes]) -> None:
    """Each under its label, and all at one peak level."""
    encoded = []
    for clip in clips.values():
        length = min(clip.num_samples, SECONDS * clip.sample_rate)
        audio = clip.read((clip.num_samples - length) // 2, length)
        pcm = np.rint(audio * (PEAK / max(np.abs(audio).max(), 1e-9))).astype(np.int16)
        encoded.append(encode_flac(pcm, clip.sample_rate))
    schema = pa.schema({"label": pa.string(), "flac": pa.binary()})
    pq.write_table(pa.table([list(clips), encoded], schema), file, write_statistics=False)


def read_excerpts(dataset: Dataset) -> dict[str, np.ndarray]:
    if EXCERPTS not in dataset.description.checksums:
        return {}
    rows = dataset.read_table(EXCERPTS).to_pylist()
    return {row["label"]: soundfile.read(io.BytesIO(row["flac"]), dtype="float32")[0] for row in rows}
