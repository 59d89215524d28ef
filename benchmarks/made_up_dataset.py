"""Shards in the stored format, of 1 to 12 s of noise a sample, with random embeddings."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from noisemill.pipeline.dataset.folder import DESCRIPTION, INDEX
from noisemill.pipeline.dataset.records.description import FORMAT_VERSION, encode_json, with_checksum
from noisemill.pipeline.dataset.storage.shards import Sample, encode_flac, shard_path, write_shard
from noisemill.recipes.schema import Recipe

RATE, SHARD_SAMPLES = 16000, 250


def made_up_sample(number: int, semantic_width: int) -> Sample:
    rng = np.random.default_rng(number)
    length = int(rng.uniform(1, 12) * RATE)
    metadata = {"key": f"{number:016x}", "split": "train", "sample_rate": RATE, "num_samples": length}
    audio = {
        name: encode_flac(rng.integers(-peak, peak, length, np.int16), RATE)
        for name, peak in (("noisy", 400), ("clean", 100))
    }
    shapes = {"speaker": (192,), "positives": (2, 192), "negatives": (8, 192)}
    embeddings: dict[str, np.ndarray] = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    embeddings["semantic"] = rng.random((length * 25 // RATE, semantic_width), np.float32).astype(np.float16)
    return Sample({**metadata, "speech": {}, "noises": [], "rir": None, "level_dbfs": -43}, audio, embeddings)


def write_dataset(folder: Path, samples: int, semantic_width: int) -> Path:
    def write(first: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        numbers = range(first, min(first + SHARD_SAMPLES, samples))
        path = shard_path("train", first // SHARD_SAMPLES)
        return write_shard(folder, path, (made_up_sample(number, semantic_width) for number in numbers))

    with ThreadPoolExecutor() as pool:
        shards = list(pool.map(write, range(0, samples, SHARD_SAMPLES)))
    pq.write_table(pa.Table.from_pylist([row for _, rows in shards for row in rows]), folder / INDEX)
    sources = [{"name": role, "role": role, "corpus": "folder", "path": role} for role in ("speech", "noise")]
    identity = {"encoder": "made-up", "model": "", "fingerprint": ""}
    seconds = sum(row["duration_s"] for _, rows in shards for row in rows)
    totals: dict[str, object] = {
        "samples": samples,
        "seconds": seconds,
        "groups": {},
        "is_test_set": False,
        "has_references": True,
    }
    description = {
        "format_version": FORMAT_VERSION,
        "recipe": Recipe.model_validate({"sample_rate": RATE, "sources": sources}).model_dump(mode="json"),
        "encoders": {
            "semantic": {**identity, "width": semantic_width, "frames_per_second": 25, "storage": "float16"},
            "speaker": {**identity, "width": 192, "frames_per_second": None, "storage": "float32"},
        },
        "splits": {"train": totals},
        "shards": [entry for entry, _ in shards],
        "checksums": {INDEX: hashlib.sha256((folder / INDEX).read_bytes()).hexdigest()},
        **{key: {} for key in ("fingerprints", "libraries", "sources", "hours", "skipped")},
        **{"joins": [], "trimmed_seconds": 0, "replaced_noise_crops": 0},
    }
    (folder / DESCRIPTION).write_bytes(encode_json(with_checksum(description)))
    return folder
