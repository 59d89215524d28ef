"""The shard format: how a sample becomes tar members and index rows, and back."""

import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile

from .files import write_atomically

EMBEDDING_DTYPES = {"semantic": np.float16, "speaker": np.float32}
INDEX_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "split": pa.string(),
        "shard": pa.string(),
        "byte_offset": pa.int64(),
        "byte_length": pa.int64(),
        "crc32": pa.uint32(),
        "speaker": pa.string(),
        "language": pa.string(),
        "num_samples": pa.int64(),
        "duration_s": pa.float64(),
        "snr_db": pa.float64(),
        "level_dbfs": pa.float64(),
        "noise_groups": pa.list_(pa.string()),
        "room": pa.string(),
        "rt60_s": pa.float64(),
        "source": pa.string(),
        "path": pa.string(),
        "offset_s": pa.float64(),
        "copy": pa.int32(),
    }
)


@dataclass(frozen=True)
class Sample:
    metadata: dict[str, Any]
    audio: Mapping[str, np.ndarray]  # noisy and clean, as int16.
    embeddings: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class WrittenShard:
    entry: dict[str, Any]  # For dataset.json.
    index: pa.Table


def shard_path(split: str, number: int) -> str:
    return f"{split}/{split}-{number:06d}.tar"


def write_shard(dataset: Path, path: str, samples: Iterable[Sample]) -> WrittenShard:
    from webdataset import TarWriter  # It imports torch, which most workers never need.

    rows = []
    with write_atomically(dataset / path) as file:
        with TarWriter(file, user="", group="", encoder=False, compress=False, mtime=0) as writer:
            for sample in samples:
                start = writer.tarstream.offset
                writer.write(_encode(sample))
                rows.append(_index_row(sample.metadata, path, start, writer.tarstream.offset - start))
        size = file.tell()
        file.seek(0)
        for row in rows:
            row["crc32"] = zlib.crc32(file.read(row["byte_length"]))
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    entry = {"path": path, "split": rows[0]["split"], "samples": len(rows), "bytes": size, "sha256": sha256}
    return WrittenShard(entry, pa.Table.from_pylist(rows, INDEX_SCHEMA))


def decode_sample(data: bytes, key: str, fields: Collection[str]) -> dict[str, Any]:
    """The named fields (`noisy`, `semantic`, `json`, ...) of one sample's byte range. It never unpickles."""
    decoded: dict[str, Any] = {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            own_key, field = member.name.split(".")[:2]
            if own_key != key or field not in fields:
                continue
            content = io.BytesIO(data[member.offset_data : member.offset_data + member.size])
            if member.name.endswith(".flac"):
                decoded[field] = soundfile.read(content, dtype="float32")[0]
            else:
                decoded[field] = json.load(content) if field == "json" else np.load(content, allow_pickle=False)
    if missing := set(fields) - decoded.keys():
        raise ValueError(f"its {min(missing)} member is missing")
    return decoded


def _encode(sample: Sample) -> dict[str, Any]:
    members = {"__key__": sample.metadata["key"], "json": json.dumps(sample.metadata, ensure_ascii=False).encode()}
    for name, pcm in sample.audio.items():
        soundfile.write(buffer := io.BytesIO(), pcm, sample.metadata["sample_rate"], format="FLAC", subtype="PCM_16")
        members[f"{name}.flac"] = buffer.getvalue()
    for name, array in sample.embeddings.items():
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    return members


def _index_row(metadata: Mapping[str, Any], shard: str, offset: int, length: int) -> dict[str, Any]:
    rir = metadata["rir"] or {}
    return {
        **metadata,
        **metadata["speech"],
        "shard": shard,
        "byte_offset": offset,
        "byte_length": length,
        "duration_s": metadata["num_samples"] / metadata["sample_rate"],
        "noise_groups": [noise["group"] for noise in metadata["noises"]],
        "room": rir.get("group"),
        "rt60_s": rir.get("rt60_s"),
    }
