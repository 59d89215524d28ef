"""The shard format: how a sample becomes tar members and index rows. spans.py reads them back."""

import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile

from ....common.files import Location, write_atomically
from ...encoders.storage import Stored, to_members

# FLAC bytes per stored sample of one signal, averaged over input and target.
FLAC_BYTES = 1.15
INDEX_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "split": pa.string(),
        "shard": pa.string(),
        "byte_offset": pa.int64(),
        "byte_length": pa.int64(),  # Of all the sample's members, with their tar headers. So is `crc32`.
        "crc32": pa.uint32(),
        "noisy_crc32": pa.uint32(),  # Of the FLAC member alone.
        "clean_crc32": pa.uint32(),
        "speaker": pa.string(),
        "language": pa.string(),
        "text": pa.string(),
        "num_samples": pa.int64(),
        "duration_s": pa.float64(),
        "band_hz": pa.float64(),
        "snr_db": pa.float64(),
        "level_dbfs": pa.float64(),
        "mixture": pa.string(),
        "speed": pa.float64(),
        "noise_groups": pa.list_(pa.string()),
        "babble_speakers": pa.list_(pa.string()),
        "babble_keys": pa.list_(pa.string()),
        "talker_speaker": pa.string(),
        "talker_key": pa.string(),  # The first sample that is made of that segment, as for babble and the enrolment.
        "talker_db": pa.float64(),
        "talker_share": pa.float64(),
        "enrolment_key": pa.string(),
        "enrolment_s": pa.float64(),
        "stems_gain": pa.float64(),
        "room": pa.string(),
        "rt60_s": pa.float64(),
        "distortions": pa.list_(pa.string()),
        "source": pa.string(),
        "path": pa.string(),
        "part": pa.string(),
        "offset_s": pa.float64(),
        "copy": pa.int32(),
    }
)
INDEX_COLUMNS = INDEX_SCHEMA.names
NOISE_PREFIX, ROOM_PREFIX = "noise_", "room_"
NO_ENROLMENT = np.zeros(1, np.int16)  # Every sample of a split has the same members, and a FLAC cannot be empty.


@dataclass(frozen=True)
class Sample:
    metadata: Mapping[str, Any]  # A build's is a `SampleMetadata`.
    audio: Mapping[str, bytes]  # By field, as FLAC.
    embeddings: Mapping[str, Stored]


def shard_path(split: str, number: int) -> str:
    return f"{split}/{split}-{number:06d}.tar"


def member_name(array_field: str) -> str:
    return "enrolment.npy" if array_field == "enrolment_speaker" else f"{array_field}.npy"


def encode_flac(pcm: np.ndarray, sample_rate: int) -> bytes:
    # libFLAC's level 0 is the quickest to write and to read. It costs 2% more bytes at 16 kHz, but 4% at 48 kHz.
    level = 0 if sample_rate <= 16000 else 3 / 8
    soundfile.write(buffer := io.BytesIO(), pcm, sample_rate, format="FLAC", subtype="PCM_16", compression_level=level)
    return buffer.getvalue()


def write_shard(dataset: Location, path: str, samples: Iterable[Sample]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The shard's entry in dataset.json, and its rows of the index."""
    rows, sha256 = [], hashlib.sha256()
    with write_atomically(dataset / path) as file:
        for sample in samples:
            data = encode_sample(sample)
            rows.append(index_row(sample.metadata, path, file.tell(), data, sample.audio))
            file.write(data)
            sha256.update(data)
        file.write(end := bytes(2 * tarfile.BLOCKSIZE + -(file.tell() + 2 * tarfile.BLOCKSIZE) % tarfile.RECORDSIZE))
        sha256.update(end)
        size = file.tell()
    return {
        "path": path,
        "split": rows[0]["split"],
        "samples": len(rows),
        "bytes": size,
        "sha256": sha256.hexdigest(),
    }, rows


def encode_sample(sample: Sample) -> bytes:
    """The sample's stretch of the tar, as webdataset's writer makes it. That would import torch into every worker."""
    members = {f"{name}.flac": data for name, data in sample.audio.items()}
    members["json"] = json.dumps(sample.metadata, ensure_ascii=False).encode()
    for field, stored in sample.embeddings.items():
        for name, array in to_members(field, stored).items():
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
            members[member_name(name)] = buffer.getvalue()
    blocks = []
    for name, data in sorted(members.items()):
        header = tarfile.TarInfo(f"{sample.metadata['key']}.{name}")
        header.size, header.mode = len(data), 0o444
        blocks += [header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)]
    return b"".join(blocks)


def index_row(
    metadata: Mapping[str, Any], shard: str, offset: int, data: bytes, audio: Mapping[str, bytes]
) -> dict[str, Any]:
    rir, talker, enrolment = (metadata.get(name) or {} for name in ("rir", "talker", "enrolment"))
    duration_s = metadata["num_samples"] / metadata["sample_rate"]
    row = {
        "mixture": "noisy",
        "speed": 1.0,
        **metadata,
        **metadata["speech"],
        "shard": shard,
        "byte_offset": offset,
        "byte_length": len(data),
        "crc32": zlib.crc32(data),
        **{f"{side}_crc32": zlib.crc32(flac) for side, flac in audio.items() if side in ("noisy", "clean")},
        "duration_s": duration_s,
        "noise_groups": [noise["group"] for noise in metadata["noises"]],
        "babble_speakers": [voice["speaker"] for voice in metadata.get("babble", ())],
        "babble_keys": [voice.get("key") for voice in metadata.get("babble", ())],
        "talker_speaker": talker.get("speaker"),
        "talker_key": talker.get("key"),
        "talker_db": talker.get("level_db"),
        "talker_share": round(talker.get("duration_s", 0) / duration_s, 3),
        "enrolment_key": enrolment.get("key"),
        "enrolment_s": enrolment.get("duration_s", 0.0),
        "room": rir.get("group"),
        "rt60_s": rir.get("rt60_s"),
        "distortions": [distortion["kind"] for distortion in metadata.get("distortions", ())],
    }
    return {name: row.get(name) for name in INDEX_COLUMNS} | further_columns(metadata)


def further_columns(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The measures and the sources' columns, by their names in the index. A noise's is a list, in the noises' order."""
    noises = [noise.get("columns", {}) for noise in metadata["noises"]]
    return {
        **metadata.get("measures", {}),
        **metadata.get("columns", {}),
        **{NOISE_PREFIX + name: [noise.get(name) for noise in noises] for columns in noises for name in columns},
        **{ROOM_PREFIX + name: value for name, value in (metadata["rir"] or {}).get("columns", {}).items()},
    }


def join_index(parts: Sequence[pa.Table]) -> pa.Table:
    """A shard has only the further columns of its own samples, with no type where they are empty."""
    index = pa.concat_tables(parts, promote_options="permissive")
    return index.select([*INDEX_COLUMNS, *sorted(set(index.column_names) - set(INDEX_COLUMNS))])
