"""Ray actors that each load the encoders once: one per GPU, or as many as the CPUs and memory allow."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ....common.errors import UserError
from ....common.limits import usable_cpus
from ....common.mapping import working_on
from ...encoders.embedder import Choices, Embedder, download, footprints
from ...encoders.embeddings import CALLS_AT_ONCE, AudioToEmbed, EmbeddingKey, Embeddings
from ...encoders.options import Options
from ...executor.pool import start_pool
from ...executor.ray_executor import Executor, get
from ...executor.trail import Killed, is_restarted_actor, is_retry, leaving_trail
from .origins import Origins

# Encoders above this size run as one actor on all cores; lighter ones as several, on one thread each.
# Threads change an embedding's last bits, so their number must not follow the number of workers.
HEAVY_BYTES = 2**30
# After a restart. New chunks can overtake the retried ones, and may hold the clip that killed the actor too.
WARY_CALLS = 32


class EncoderActor:
    def __init__(self, choices: Choices, device: str, threads: int) -> None:
        self.choices, self.device = choices, torch.device(device)
        self._embedder: Embedder | None = None
        self._loading, self._queue = threading.Lock(), threading.Lock()
        self._slots = threading.Semaphore(CALLS_AT_ONCE)
        self._killed: Killed | None = None
        self._wary_calls = iter(range(WARY_CALLS if is_restarted_actor() else 0))
        torch.set_num_threads(threads)

    @property
    def embedder(self) -> Embedder:
        """Not loaded in __init__, where Ray would bury the error's message."""
        with self._loading:
            self._embedder = self._embedder or Embedder(self.choices, self.device, is_build=True)
            return self._embedder

    def identities(self) -> dict[str, dict[str, Any]]:
        return self.embedder.identities()

    def embed(self, jobs: AudioToEmbed, sample_rate: int, origins: Origins | None = None) -> Embeddings:
        """`origins` name the clips in an error."""
        is_wary = next(self._wary_calls, None) is not None or is_retry()
        with self._taking_slots(CALLS_AT_ONCE if is_wary else 1):  # Alone, another kill is this call's doing.
            if self._killed:  # The build is ending, and another chunk may hold the same clip.
                raise self._killed
            try:
                with leaving_trail(is_wary) as trail:
                    return self._embed_chunk(jobs, sample_rate, origins or {}, is_suspect=bool(trail.kills))
            except Killed as killed:
                self._killed = killed
                raise

    def _embed_chunk(self, jobs: AudioToEmbed, sample_rate: int, origins: Origins, is_suspect: bool) -> Embeddings:
        embedder = self.embedder
        if is_suspect:
            _try_singly(embedder, jobs, sample_rate, origins)
        chunk = f"a chunk of {len(origins):,} clips, such as {min(origins.values(), default='')}"
        working_on("embedding", chunk)
        try:
            return embedder.embed_all(jobs, sample_rate)
        except Exception:
            if _still_works(embedder, sample_rate):
                _try_singly(embedder, jobs, sample_rate, origins)
                working_on("embedding", chunk)
            raise

    @contextmanager
    def _taking_slots(self, count: int) -> Iterator[None]:
        with self._queue:
            for _ in range(count):
                self._slots.acquire()
        try:
            yield
        finally:
            self._slots.release(count)


def _try_singly(embedder: Embedder, jobs: AudioToEmbed, sample_rate: int, origins: Origins) -> None:
    """To find the clip that fails. The results are dropped, since batch mates change an embedding's last bits."""
    for job, pcm in jobs.items():
        working_on(f"embedding with the {job.kind} encoder", origins.get(job.audio_hash))
        embedder.embed_all({job: pcm}, sample_rate)


def _still_works(embedder: Embedder, sample_rate: int) -> bool:
    """With damaged weights, or after a fault on a GPU, every clip fails, and the first is not to blame."""
    noise = np.random.default_rng(0).integers(-2000, 2000, sample_rate, np.int16)
    try:
        embedder.embed_all({EmbeddingKey(kind, ""): noise for kind in embedder.encoders}, sample_rate)
    except Exception:
        return False
    return True


@dataclass(frozen=True)
class EncoderActors:
    actors: list[Any]
    device: str
    identities: dict[str, dict[str, Any]]


def start_encoders(choices: Choices, executor: Executor) -> EncoderActors:
    """Returns once every actor has loaded its models. The actors end when the result is dropped."""

    def prepare() -> None:
        if executor.device == "cpu":  # Before a large download. Each actor checks its own GPU.
            for choice in choices.values():
                Options.of(choice, cpu := torch.device("cpu")).check(cpu)
        if not executor.is_cluster:  # A cluster's nodes each fetch their own.
            download(choices)

    sizes = footprints(choices)
    is_heavy = executor.device == "cpu" and sum(size.weight_bytes for size in sizes.values()) > HEAVY_BYTES
    pool = start_pool(
        executor,
        EncoderActor,
        [choices],
        sizes,
        threads=(None if executor.is_cluster else usable_cpus()) if is_heavy else 1,
        per_node=1 if is_heavy else None,
        max_concurrency=CALLS_AT_ONCE,
        prepare=prepare,
    )
    actors, device = pool.actors, pool.device
    bar = executor.progress.add_task(f"Loading encoders on {device}", total=len(actors))
    loaded = []
    for loading in [actor.identities.remote() for actor in actors]:
        loaded.append(get(loading, "loading the encoders"))
        executor.progress.advance(bar)
    for kind, choice in choices.items():
        if len({identities[kind]["fingerprint"] for identities in loaded}) > 1:
            raise UserError(
                f"The workers have different weights or code for {choice.model or choice.encoder}. "
                "Give every node the same, and seed any weights that are drawn at random."
            )
    return EncoderActors(actors, device, loaded[0])
