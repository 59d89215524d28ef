"""Grows a small dataset's records to any size. The added samples have no audio: their shards are empty files."""

import gzip
import hashlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from noisemill.manifests.duplicates.fingerprints import BIN_BITS, HIGHEST_BIN, LOWEST_BIN, PEAK, TICK_S
from noisemill.manifests.duplicates.matching import RecordingEntry
from noisemill.manifests.duplicates.voiceprints import SPECTRUM
from noisemill.pipeline.dataset.folder import (
    AUDIT,
    DESCRIPTION,
    INDEX,
    SPLITS,
    Dataset,
    encode_groups,
    manifest_path,
)
from noisemill.pipeline.dataset.provenance.holdings import entries_of, tabulate, write_table
from noisemill.pipeline.dataset.provenance.recordings import TABLE, holdings_of
from noisemill.pipeline.dataset.records.description import encode_json, with_checksum
from noisemill.pipeline.dataset.storage.shards import shard_path

SAMPLES_PER_SHARD, SAMPLE_BYTES, FILES_PER_SPEAKER = 256, 512, 200
SECONDS, PEAKS = 6, 160  # Of each file. Read speech has about this many.
VOICEPRINTS_PER_SPEAKER = 32
SPLIT_BY_DIGIT = np.array(["train"] * 8 + ["valid", "test"])
TEXT = "a transcript of ordinary length " * 3


def grow(small: Path, out: Path, utterances: range, noises: range, changed_share: float = 0) -> None:
    """Each numbered utterance is a file and a sample. A number is the same file in every dataset."""
    dataset = Dataset(shutil.copytree(small, out))
    description, groups = json.loads((out / DESCRIPTION).read_bytes()), dataset.groups()
    real = holdings_of(dataset)
    records, recordings = {}, entries_of(real.table)
    voiceprints, voices = {}, [voiceprint for prints in real.voices(SPECTRUM).values() for voiceprint in prints]
    sources = ("talk", "speech", "speaker", utterances, FILES_PER_SPEAKER), ("din", "noise", "noise", noises, 1)
    for source, role, kind, numbers, size in sources:
        files = [(f"{number // size}/{number}.flac", f"{source}:{number // size}") for number in numbers]
        lines = (_supervision(source, *file) for file in files)
        records[manifest_path(source, "supervisions")] = gzip.compress("".join(lines).encode(), 1)
        peaks = _fingerprints(numbers, seed=size)
        for number, (path, group), file_peaks in zip(numbers, files, peaks, strict=True):
            name, splits = f"{source}/{path}", (str(SPLIT_BY_DIGIT[number // size % 10]),)
            recordings.append(RecordingEntry(kind, group, splits, False, name, _hash(name), file_peaks, role))
            if number % size < VOICEPRINTS_PER_SPEAKER:
                voiceprints[name] = voices[number % len(voices)]
        groups += ((kind, f"{source}:{n}", SPLIT_BY_DIGIT[n % 10]) for n in sorted({n // size for n in numbers}))
        facts = {"role": role, "licence": None}
        description["recipe"]["sources"].append({"name": source, "corpus": "folder", "path": f"/{source}", **facts})
        description["sources"][source] = {"files": len(files), "seconds": SECONDS * len(files), **facts}
    write_table(tabulate(recordings, {SPECTRUM: voiceprints}), table := io.BytesIO())
    records |= {TABLE: table.getvalue(), SPLITS: encode_groups(sorted(groups))}

    parts, audit = [dataset.index()], json.loads(dataset.read_record(AUDIT))
    shuffled = np.random.default_rng(0).permutation(np.array(utterances))
    for split, totals in description["splits"].items():
        in_split = shuffled[SPLIT_BY_DIGIT[shuffled // FILES_PER_SPEAKER % 10] == split]
        first = sum(shard["split"] == split for shard in description["shards"])
        paths = [shard_path(split, first + n) for n in range(-(-len(in_split) // SAMPLES_PER_SHARD))]
        for path, start in zip(paths, range(0, len(in_split), SAMPLES_PER_SHARD), strict=True):
            count = min(SAMPLES_PER_SHARD, len(in_split) - start)
            with (out / path).open("wb") as file:
                file.truncate(size := count * SAMPLE_BYTES)
            entry = {"path": path, "split": split, "samples": count, "bytes": size, "sha256": _hash(f"{out}/{path}")}
            description["shards"].append(entry)
        parts.append(_rows(parts[0], split, in_split, paths, changed_share))
        totals["samples"] = audit["datasets"][0]["splits"][split]["samples"] = totals["samples"] + len(in_split)
        totals["seconds"] += SECONDS * len(in_split)
    pq.write_table(pa.concat_tables(parts).combine_chunks(), index := io.BytesIO())
    for path, data in {**records, INDEX: index.getvalue(), AUDIT: encode_json(audit)}.items():
        (out / path).write_bytes(data)
        description["checksums"][path] = hashlib.sha256(data).hexdigest()
    (out / DESCRIPTION).write_bytes(encode_json(with_checksum(description)))


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def _supervision(source: str, path: str, group: str) -> str:
    name = f"{source}/{path}"
    return (
        f'{{"id": "{name}#0", "recording_id": "{name}", "start": 0.0, "duration": {SECONDS}.0, "channel": 0, '
        f'"text": "{TEXT}", "language": "en", "speaker": "{group}", "custom": {{"source": "{source}", '
        f'"path": "{path}", "group": "{group}", "sha256": "{_hash(name)}", "segment": 0}}}}\n'
    )


def _fingerprints(numbers: range, seed: int, block: int = 1000) -> list[bytes]:
    members: list[bytes] = []
    for start in range(numbers.start // block * block, numbers.stop, block):
        rng, shape = np.random.default_rng([seed, start]), (block, PEAKS)
        ticks = rng.integers(round(SECONDS / TICK_S), size=shape, dtype=PEAK)
        peaks = np.sort(ticks << BIN_BITS | rng.integers(HIGHEST_BIN - LOWEST_BIN, size=shape, dtype=PEAK))
        members += map(np.ndarray.tobytes, peaks[max(numbers.start - start, 0) : numbers.stop - start])
    return members


def _rows(real: pa.Table, split: str, numbers: np.ndarray, shards: list[str], changed_share: float) -> pa.Table:
    """Real rows with other names. A changed one has another noise, and so other checksums."""
    rows, places = real.take(numbers % len(real)), np.arange(len(numbers))
    changed = numbers + (numbers % 100 < 100 * changed_share)
    listed = numbers.tolist()
    columns = {
        "key": [_hash(str(number))[:16] for number in listed],
        "split": [split] * len(listed),
        "shard": pa.array(shards, pa.string()).take(places // SAMPLES_PER_SHARD),
        "byte_offset": places % SAMPLES_PER_SHARD * SAMPLE_BYTES,
        "byte_length": np.full(len(listed), SAMPLE_BYTES),
        "crc32": changed,
        "noisy_crc32": changed,
        "speaker": [f"talk:{number // FILES_PER_SPEAKER}" for number in listed],
        "text": [f"{number} {TEXT}" for number in listed],
        "noise_groups": [[f"din:{number % 65_000}"] for number in changed.tolist()],
        "source": ["talk"] * len(listed),
        "path": [f"{number // FILES_PER_SPEAKER}/{number}.flac" for number in listed],
    }
    return pa.table({name: columns.get(name, rows[name]) for name in real.column_names}).cast(real.schema)
