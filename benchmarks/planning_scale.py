"""Splits and plans a million segments against 65,000 noises and 60,000 RIRs, as the driver of a build does.

    python benchmarks/planning_scale.py

Every sample is planned with the default two positives and eight negatives, and tied to its shard by a checksum. The
clips are made up, since neither step reads audio. The exit status is 1 if a limit is passed.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
from plain_corpus import RATE, mixing_recipe

from noisemill.common.seeding import digest
from noisemill.common.streams.objects import Blob
from noisemill.manifests.audio.reading import AudioInfo
from noisemill.manifests.audio.source_audio import SourceAudio
from noisemill.manifests.recordings import SourceRecording
from noisemill.manifests.splits.splitting import make_splits
from noisemill.pipeline.samples.plan import SplitPlanner

MAX_SECONDS, MAX_BYTES = 300, 4e9


def made_up_clips(source: str, count: int, groups: int, seconds: tuple[float, float]) -> list[SourceRecording]:
    clips = []
    for number, length in enumerate((np.random.default_rng(0).uniform(*seconds, count) * RATE).astype(int).tolist()):
        path, sha256 = f"train/{number % groups:05d}/recording-{number:08d}.flac", digest(source, number)
        clips.append(
            SourceRecording(
                *(
                    source,
                    path,
                    0,
                    f"{source}:{number % groups}",
                    f"/data/corpora/{source}/{path}",
                    sha256,
                    0,
                    RATE,
                    0,
                    length,
                ),
                text=f"{number} " + "a transcript of ordinary length " * 3 if source == "speech" else None,
                silences=((0, RATE),) if source == "noise" and number % 4 == 0 else (),
                cuts=(((0, length),),) if source == "speech" else (),
                audio=SourceAudio(Blob(path), sha256, AudioInfo(RATE, length, 1, 0, 1.0), RATE, 0, length, False),
            )
        )
    return clips


def measure(segments: int) -> bool:
    recipe = mixing_recipe(Path("/data"), embeddings={})
    speech = made_up_clips("speech", segments, segments // 200, (1, 12))
    noises, rooms = made_up_clips("noise", 65_000, 58_000, (5, 15)), made_up_clips("rir", 60_000, 600, (0.5, 2))
    started = time.perf_counter()
    splits = make_splits({"speaker": speech, "noise": noises, "room": rooms}, recipe).splits
    split_seconds, planned = time.perf_counter() - started, 0
    for split in splits:
        planner = SplitPlanner(split, recipe)
        for slots in planner.shards():
            planned += len({sample.checksum() for sample in planner.plan(slots)})
    seconds, peak = time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"Split in {split_seconds:.0f} s, and planned {planned:,} samples in {seconds - split_seconds:.0f} s.")
    print(f"In all {seconds:.0f} s (at most {MAX_SECONDS}), and {peak / 1e9:.2f} GB (at most {MAX_BYTES / 1e9:.0f}).")
    return planned == segments and seconds < MAX_SECONDS and peak < MAX_BYTES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=1_000_000)
    sys.exit(not measure(parser.parse_args().segments))
