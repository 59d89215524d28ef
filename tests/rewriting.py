"""Lets a test change a dataset's records as a faulty build would: with checksums to match."""

import hashlib
import io
import json
import tarfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from noisemill.common.file_hashes import file_sha256
from noisemill.manifests.duplicates.matching import RecordingEntry
from noisemill.pipeline.dataset.provenance.holdings import RECORDINGS, Holdings, Terms, tabulate, write_holdings
from noisemill.pipeline.dataset.records.description import encode_json, with_checksum
from noisemill.pipeline.dataset.storage.shards import INDEX_SCHEMA, Sample, encode_flac, write_shard
from support import field_of


def rewrite_records(folder, change=lambda description: None):
    """Call it after changing any record. `change` edits the values of dataset.json, and may lower the format."""
    description = json.loads((folder / "dataset.json").read_bytes())
    change(description)
    if description["format_version"] < 3:
        description = {key: value for key, value in description.items() if key not in ("checksums", "sha256")}
    else:
        present = [path for path in description["checksums"] if (folder / path).exists()]
        checksums = {path: hashlib.sha256((folder / path).read_bytes()).hexdigest() for path in present}
        description = with_checksum({**description, "checksums": checksums})
    (folder / "dataset.json").write_bytes(encode_json(description))
    return folder


def rewrite_shard(folder, shard, change, choose=lambda sample: True):
    """Changes one sample of a shard, with sums and index to match. Returns its key."""
    by_key, audio_fields = {}, {}
    with tarfile.open(folder / shard) as archive:
        for member in archive:
            key, name = member.name.split(".")[0], field_of(member.name.partition(".")[2])
            audio_fields[name] = member.name.endswith(".flac")
            data = io.BytesIO(archive.extractfile(member).read())
            read = {"json": json.load, "flac": lambda file: soundfile.read(file, dtype="int16")[0], "npy": np.load}
            by_key.setdefault(key, {})[name] = read[member.name.split(".")[-1]](data)
    key = next(key for key, sample in by_key.items() if choose(sample))
    rate = by_key[key]["json"]["sample_rate"]
    change(by_key[key])
    samples = [
        Sample(
            members_of_key.pop("json"),
            {name: encode_flac(members_of_key.pop(name), rate) for name, is_audio in audio_fields.items() if is_audio},
            members_of_key,
        )
        for members_of_key in by_key.values()
    ]
    entry, rows = write_shard(folder, shard, samples)
    others = [row for row in pq.read_table(folder / "index.parquet").to_pylist() if row["shard"] != shard]
    pq.write_table(pa.Table.from_pylist(others + rows, INDEX_SCHEMA), folder / "index.parquet")
    rewrite_records(
        folder,
        lambda description: next(listed for listed in description["shards"] if listed["path"] == shard).update(entry),
    )
    return key


def also_train_on(run, *groups):
    """Adds groups, each a kind and a name, to what a run has trained on."""
    from noisemill.training.trainer.checkpoint import load_checkpoint, save_checkpoint  # They import torch.
    from noisemill.training.trainer.trained_on import trained_on

    parts = [*trained_on(run), Holdings(tabulate([RecordingEntry(*group, ("train",)) for group in groups]), Terms())]
    with (run / RECORDINGS).open("wb") as file:
        write_holdings(parts, file)
    model, info = load_checkpoint(run)
    save_checkpoint(run, model, replace(info, groups_sha256=file_sha256(run / RECORDINGS)))
    return run
