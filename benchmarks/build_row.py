"""The row of gpu.py for a whole build, beside its encoders alone."""

import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from encoder_rows import CLIPS_PER_SAMPLE, chunks_for, load, real_time, release
from made_up_corpus import write_corpus
from random_checkpoints import write_encoders
from rich.progress import Progress
from timed_build import timed_build

from noisemill.pipeline.executor.ray_executor import local_executor

BUILD_TARGET = 0.85
BUILD_HOURS, TINY_BUILD_SECONDS = 12, 60


def build(device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """The target is for the scan and the writing. The share of the whole, with loading and the audit, is given too."""
    embeddings, folder = write_encoders(scratch, tiny, device), scratch / "build"
    alone = real_time(load(embeddings, device), *chunks_for(tiny, 16, CLIPS_PER_SAMPLE))
    release()
    recipe = write_corpus(folder / "audio", TINY_BUILD_SECONDS if tiny else 3600 * BUILD_HOURS, embeddings)
    started = time.perf_counter()
    with local_executor(1 if tiny else None, Progress(disable=True), str(device)) as executor:
        stages = timed_build(recipe, folder / "dataset", executor)
    whole_s, alone_s = time.perf_counter() - started, stages.audio_s / alone
    shutil.rmtree(folder)
    share = alone_s / (stages.scanning_s + stages.writing_s)
    return {
        **asdict(stages),
        "encoders_alone_real_time": alone,
        "share_of_writing": alone_s / stages.writing_s,
        "share_from_files_to_shards": share,
        "share_of_whole": alone_s / whole_s,
        "meets_target": share >= BUILD_TARGET,
    }
