"""Measures ShardLoader: its speed beside plain webdataset, its padding, and its memory at ten times the data.
Dataset.cuts and Dataset.webdataset are timed beside it. Then fresh mixtures: beside Lhotse's, and on a second core.

    python benchmarks/loader_speed.py [--only stored|remix]

The shards are made up: 1 to 12 s of noise a sample, in the stored format. The exit status is 1 if a target is missed.
"""

import argparse
import io
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile
import torch
import webdataset
from made_up_dataset import write_dataset
from remix_speed import compare_remixing, samples_per_second
from threadpoolctl import threadpool_limits

from noisemill.pipeline.dataset.folder import Dataset
from noisemill.training import ShardLoader

QWEN_WIDTH = 4096
MAX_PADDING, MAX_MEMORY_GROWTH = 0.05, 1.1
AUDIO = ["noisy", "clean"]
DECODERS: dict[str, Callable[[bytes], Any]] = {
    "flac": lambda data: soundfile.read(io.BytesIO(data), dtype="float32")[0],
    "npy": lambda data: np.load(io.BytesIO(data)),
    "json": json.loads,
}


def plain_samples(folder: Path, fields: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """In stored order, with no shuffling, checking or padding."""
    for sample in webdataset.WebDataset(sorted(map(str, folder.glob("train/*.tar"))), shardshuffle=False):
        members = {name.split(".")[0]: name for name in sample}
        yield (
            sample["__key__"],
            {field: DECODERS[members[field].split(".")[-1]](sample[members[field]]) for field in fields},
        )


def check_agreement(folder: Path, fields: Sequence[str]) -> None:
    arrays = [name for name in fields if name != "json"]
    expected = dict(plain_samples(folder, arrays))
    for batch in ShardLoader(folder, "train", fields=fields):
        for row, key in enumerate(batch.keys):
            for name, array in expected.pop(key).items():
                np.testing.assert_array_equal(getattr(batch, name)[row, : len(array)].numpy(), array)
    assert not expected


def compare_libraries(name: str, folder: Path) -> None:
    dataset = Dataset(folder)
    cuts, pipeline, keys = dataset.cuts("train"), dataset.webdataset("train", AUDIO), dataset.index()["key"].to_pylist()
    assert [cut.id for cut in cuts] == [sample["__key__"] for sample in pipeline] == keys
    loader, web, lhotse = samples_per_second(
        [
            lambda: sum(len(batch.keys) for batch in ShardLoader(folder, "train", fields=AUDIO)),
            lambda: sum(1 for _ in pipeline),
            lambda: sum(1 for _ in ((cut.load_audio(), cut.load_clean()) for cut in cuts)),
        ]
    )
    print(f"{name:44}{loader:12.0f}{web:20.0f}{lhotse:14.0f}")


def compare_speed(name: str, folder: Path, fields: Sequence[str]) -> bool:
    check_agreement(folder, fields)
    readers: list[Callable[[], int]] = [
        lambda: sum(1 for _ in plain_samples(folder, fields)),
        lambda: sum(len(batch.keys) for batch in ShardLoader(folder, "train", fields=fields)),
    ]
    plain, ours = samples_per_second(readers)
    print(f"{name:44}{plain:12.0f}{ours:13.0f}{ours / plain:7.2f}")
    return bool(ours >= plain)


def padding(folder: Path, batch_seconds: float) -> float:
    lengths = [batch.lengths for batch in ShardLoader(folder, "train", batch_seconds, fields=[])]
    return 1 - sum(int(batch.sum()) for batch in lengths) / sum(len(batch) * int(batch.max()) for batch in lengths)


def peak_megabytes(folder: Path) -> float:
    process = psutil.Process()
    return max(process.memory_info().rss for _ in ShardLoader(folder, "train")) / 1e6


def in_a_new_process(function: Callable[[Path], float], folder: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, folder).result()


def compare_stored(root: Path) -> Iterator[bool]:
    """Whether each target is met."""
    sizes = {"wide": (500, QWEN_WIDTH), "small": (500, 384), "large": (5000, 384)}
    wide, small, large = (write_dataset(root / name, *size) for name, size in sizes.items())
    everything = [*AUDIO, "semantic", "speaker", "positives", "negatives", "json"]
    print(f"{'Samples per CPU second, one process':44}{'webdataset':>12}{'ShardLoader':>13}{'ratio':>7}")
    for encoder, folder in (("Qwen2-Audio", wide), ("whisper-tiny", small)):
        for name, fields in (("all fields", everything), ("audio only", AUDIO)):
            yield compare_speed(f"{encoder} embeddings stored, {name}", folder, fields)
    print(f"{'The same, for input and target':44}{'ShardLoader':>12}{'Dataset.webdataset':>20}{'Dataset.cuts':>14}")
    compare_libraries("Qwen2-Audio embeddings stored", wide)
    compare_libraries("whisper-tiny embeddings stored", small)
    for batch_seconds in (32.768, 120):
        yield (share := padding(large, batch_seconds)) < MAX_PADDING
        print(f"Padding on 5,000 samples, in batches of {batch_seconds:g} s: {share:.1%}")
    less, more = (in_a_new_process(peak_megabytes, folder) for folder in (small, large))
    print(f"Peak memory over an epoch: {less:.0f} MB on 500 samples, {more:.0f} MB on 5,000")
    yield more < MAX_MEMORY_GROWTH * less


def main() -> None:
    parts = {"stored": compare_stored, "remix": compare_remixing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only, met = parser.parse_args().only, list[bool]()
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            met += parts[name](Path(scratch))
    if not all(met):
        sys.exit(
            "A target was missed: 1x webdataset, padding under 5%, memory within 10%, 2x Lhotse with the same audio, "
            "1.7x from a second core."
        )


if __name__ == "__main__":
    main()
