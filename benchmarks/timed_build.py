"""A build, with the times at which its stages pass."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.embedding import encoder_actors
from noisemill.pipeline.building.writing.split_writer import SplitWriter
from noisemill.pipeline.executor.ray_executor import Executor
from noisemill.recipes.schema import Recipe


@dataclass(frozen=True)
class Stages:
    audio_s: float
    loading_s: float
    scanning_s: float
    writing_s: float  # From planning the first shard until the last is on disk.
    finishing_s: float  # The index, the audit and the report.


def timed_build(
    recipe: Recipe, out: Path, executor: Executor, start_encoders: Callable[..., Any] = encoder_actors.start_encoders
) -> Stages:
    loaded, writing, write = [], [], SplitWriter.write

    def timed_start(*arguments: Any) -> Any:
        actors = start_encoders(*arguments)
        loaded.append(time.perf_counter())
        return actors

    def timed_write(*arguments: Any, **options: Any) -> None:
        writing.append(time.perf_counter())
        write(*arguments, **options)
        writing.append(time.perf_counter())

    started = time.perf_counter()
    with patch.object(encoder_actors, "start_encoders", timed_start), patch.object(SplitWriter, "write", timed_write):
        dataset, _ = build_dataset(recipe, out, executor)
    ended, audio_s = time.perf_counter(), sum(dataset.index()["duration_s"].to_pylist())
    return Stages(audio_s, loaded[0] - started, writing[0] - loaded[0], writing[-1] - writing[0], ended - writing[-1])
