"""How busy the pipeline keeps a stand-in for a GPU, which only waits and gives embeddings of full width.

    python benchmarks/device_busy.py [--only actor|build] [--hours H]

`actor` feeds the encoders' actor rendered chunks, for a device that embeds 1,500 s of samples a second. `build` times
all of a build's writing, negatives and splits included, at 200 s a second on two workers: the same load for each core
as 1,600 on sixteen. All but the networks is the product's own code, so the conversions that a GPU would do fall to the
CPU here. The exit status is 1 if the device is under 95% busy.
"""

import argparse
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, ClassVar

import checkout  # noqa: F401
import numpy as np
import ray
import torch
from made_up_corpus import make_chunks, seconds_of, write_corpus
from random_checkpoints import RATE
from rich.progress import Progress
from timed_build import timed_build

from noisemill.pipeline.building.embedding.encoder_actors import EncoderActor, EncoderActors
from noisemill.pipeline.building.writing.backlog import CHUNKS_PER_ACTOR
from noisemill.pipeline.encoders.base import Encoder, Footprint
from noisemill.pipeline.encoders.embeddings import CALLS_AT_ONCE, CHUNK_SECONDS
from noisemill.pipeline.encoders.options import Options
from noisemill.pipeline.executor.pool import start_pool
from noisemill.pipeline.executor.ray_executor import Executor, local_executor, run_ahead
from noisemill.recipes.embeddings import Embeddings

TARGET, WORKERS = 0.95, 2
ACTOR_SPEED, BUILD_SPEED, ACTOR_CHUNKS = 1500, 200, 48
# CAM++ on a sample's four clips is taken to cost a quarter of Qwen2-Audio on its one.
SPEAKER_COST = 1 / 16
STAND_INS = {"semantic": {"encoder": "device_busy:Semantic"}, "speaker": {"encoder": "device_busy:Speaker"}}


class Device:
    """Runs what it is given in order, while the host goes on."""

    def __init__(self, seconds_per_cost: float) -> None:
        self.seconds_per_cost, self.free_at, self.busy_s, self.gaps_s = seconds_per_cost, 0.0, 0.0, 0.0

    def queue(self, cost: float) -> None:
        starts_at = max(self.free_at, time.perf_counter())
        self.gaps_s += starts_at - self.free_at if self.busy_s else 0
        self.free_at = starts_at + cost * self.seconds_per_cost
        self.busy_s += cost * self.seconds_per_cost


class StandIn(Encoder):
    cost: ClassVar[float]
    queue: Device

    def __init__(self, model: str, device: torch.device, options: Options, arguments: object) -> None:
        self.model, self.device, self.options = model, device, options
        self.fingerprint, self.weights_sha256, self.all_settings = self.name, "", {}
        self.values = torch.randn(1000, self.width, dtype=torch.float16)

    @classmethod
    def _footprint(cls, model: str) -> Footprint:
        return Footprint(cls.width, 0)

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        return [], None

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        self.queue.queue(self.cost * sum(map(len, clips)) / RATE)
        if self.frames_per_second:
            return [self.values[: len(clip) * self.frames_per_second // RATE] for clip in clips]
        generators = (np.random.default_rng(zlib.crc32(clip[::61].tobytes())) for clip in clips)
        return [torch.from_numpy(rng.standard_normal(self.width, np.float32)) for rng in generators]

    def mark(self) -> Callable[[], None]:
        done_at = self.queue.free_at
        return lambda: time.sleep(max(done_at - time.perf_counter(), 0))


class Semantic(StandIn):
    width, frames_per_second, cost = 4096, 25, 1


class Speaker(StandIn):
    width, cost = 192, SPEAKER_COST


class StandInActor(EncoderActor):
    def __init__(self, seconds_per_cost: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.queue = Device(seconds_per_cost)
        for encoder in self.embedder.encoders.values():
            encoder.queue = self.queue

    def times(self) -> tuple[float, float]:
        return self.queue.busy_s, self.queue.gaps_s


def start(embeddings: Embeddings, executor: Executor, speed: float, speaker_clips: int) -> EncoderActors:
    arguments = [1 / speed / (1 + speaker_clips * SPEAKER_COST), embeddings.chosen]
    pool = start_pool(executor, StandInActor, arguments, {}, threads=1, most=1, max_concurrency=CALLS_AT_ONCE)
    return EncoderActors(pool.actors, "cuda", ray.get(pool.actors[0].identities.remote()))


def feed_actor(embeddings: Embeddings, executor: Executor) -> tuple[float, ...]:
    """Seconds of audio, of the device's work, of the gaps in it, and in all."""
    [actor] = start(embeddings, executor, ACTOR_SPEED, speaker_clips=3).actors
    chunks = make_chunks(8, CHUNK_SECONDS["cuda"])
    rendered = list(islice(cycle(map(ray.put, chunks)), ACTOR_CHUNKS))
    started = time.perf_counter()
    for _ in run_ahead((actor.embed.remote(jobs, RATE) for jobs in rendered), WORKERS + CHUNKS_PER_ACTOR):
        pass
    elapsed_s = time.perf_counter() - started
    return seconds_of(chunks) * ACTOR_CHUNKS / len(chunks), *ray.get(actor.times.remote()), elapsed_s


def write_dataset(embeddings: Embeddings, executor: Executor, hours: float) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as scratch:
        recipe = write_corpus(Path(scratch, "audio"), 3600 * hours, embeddings.model_dump())
        started = start(embeddings, executor, BUILD_SPEED, speaker_clips=4)
        stages = timed_build(recipe, Path(scratch, "dataset"), executor, lambda *_: started)
        return stages.audio_s, *ray.get(started.actors[0].times.remote()), stages.writing_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["actor", "build"])
    parser.add_argument("--hours", type=float, default=6, help="of the build, which takes 0.8 GB of disk for each")
    arguments = parser.parse_args()
    embeddings, shares = Embeddings.model_validate(STAND_INS), []
    with local_executor(WORKERS, Progress(disable=True), "cpu") as executor:
        rows = {
            "actor": lambda: feed_actor(embeddings, executor),
            "build": lambda: write_dataset(embeddings, executor, arguments.hours),
        }
        for name in [arguments.only] if arguments.only else rows:
            audio_s, busy_s, gaps_s, elapsed_s = rows[name]()
            shares.append(share := busy_s / elapsed_s)
            print(
                f"{name}: {audio_s / 3600:.1f} h in {elapsed_s:.1f} s, on a device of {audio_s / busy_s:,.0f}x real "
                f"time: {share:.1%} busy, target {TARGET:.0%}. It idled {gaps_s:.1f} s between chunks, and "
                f"{elapsed_s - busy_s - gaps_s:.1f} s before the first and after the last.",
                flush=True,
            )
    sys.exit(min(shares) < TARGET)


if __name__ == "__main__":
    main()
