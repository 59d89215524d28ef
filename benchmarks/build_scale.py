"""Whole builds without embeddings: two workers against one, and ten times the audio.

    python benchmarks/build_scale.py AUDIO

AUDIO holds speech/, noise/ and rir/. A build's time covers scan, copy detection, mixing, manifests and audit, on a Ray
whose workers have already started. The exit status is 1 if a target is missed or the shards differ.
"""

import argparse
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from plain_corpus import mixing_recipe, write_plain_corpus
from rich.progress import Progress

from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.executor.ray_executor import Executor, local_executor

MIN_SPEED_UP, MAX_TIME_GROWTH, MAX_MEMORY_GROWTH = 1.7, 11, 1.25
COPIES = 10


@dataclass(frozen=True)
class Run:
    hours: float
    seconds: float
    worker_bytes: int
    shards: list[str]

    def __str__(self) -> str:
        return f"{self.hours:.1f} h in {self.seconds:.1f} s; the largest worker held {self.worker_bytes / 1e6:.0f} MB"


def timed_build(root: Path, executor: Executor, copies: int = COPIES) -> Run:
    peak, stop = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not stop.wait(0.5):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if "".join(process.cmdline()[:1]).startswith("ray::") and "Agent" not in process.cmdline()[0]:
                        peak = max(peak, process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    started = time.perf_counter()
    try:
        dataset, _ = build_dataset(mixing_recipe(root, mix={"copies": copies}), root / "dataset", executor)
    finally:
        stop.set()
        watcher.join()
    seconds, description = time.perf_counter() - started, dataset.description
    shutil.rmtree(root / "dataset")
    hours = sum(split.seconds for split in description.splits.values()) / 3600
    return Run(hours, seconds, peak, [shard.sha256 for shard in description.shards])


def compare(audio: Path, work: Path) -> bool:
    write_plain_corpus(audio, work / "small")
    write_plain_corpus(audio, work / "large", np.geomspace(0.8, 1.25, 10).tolist())
    runs = {}
    for workers, sizes in ((2, ("small", "large")), (1, ("large",))):
        with local_executor(workers, Progress(disable=True)) as executor:
            timed_build(work / "small", executor, copies=1)  # Starts the workers, and their imports.
            for size in sizes:
                runs[workers, size] = timed_build(work / size, executor)
                print(f"{workers} worker(s): {runs[workers, size]}", flush=True)
    small, large, alone = runs[2, "small"], runs[2, "large"], runs[1, "large"]
    speed_up, time_growth = alone.seconds / large.seconds, large.seconds / small.seconds
    memory_growth = large.worker_bytes / small.worker_bytes
    print(f"Two workers are {speed_up:.2f}x one (target {MIN_SPEED_UP}x). Equal shards: {alone.shards == large.shards}")
    print(
        f"{large.hours / small.hours:.1f}x the audio takes {time_growth:.1f}x as long (at most {MAX_TIME_GROWTH}x),",
        end=" ",
    )
    print(f"and {memory_growth:.2f}x the worker memory (at most {MAX_MEMORY_GROWTH}x).")
    is_flat = time_growth <= MAX_TIME_GROWTH and memory_growth <= MAX_MEMORY_GROWTH
    return speed_up >= MIN_SPEED_UP and is_flat and alone.shards == large.shards


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not compare(arguments.audio, Path(folder)))
