"""Ray actors that each load the encoders once: one per GPU, or as many as the CPUs and memory allow."""

import threading
from dataclasses import dataclass
from typing import Any

import torch

from ...recipes.errors import UserError
from ..encoders.embedder import Choices, Embedder, download, footprints
from ..encoders.embeddings import AudioToEmbed, Embeddings
from ..encoders.options import Options
from ..executor.pool import start_pool
from ..executor.ray_executor import Executor, get
from ..limits import usable_cpus

# Encoders above this size run as one actor on all cores; lighter ones as several, on one thread each.
# Threads change an embedding's last bits, so their number must not follow the number of workers.
HEAVY_BYTES = 2**30
CALLS_AT_ONCE = 3  # One chunk is prepared and one is sent back while the device runs another.


class EncoderActor:
    def __init__(self, choices: Choices, device: str, threads: int) -> None:
        self.choices, self.device = choices, torch.device(device)
        self._embedder: Embedder | None = None
        self._loading = threading.Lock()
        torch.set_num_threads(threads)

    @property
    def embedder(self) -> Embedder:
        """Not loaded in __init__, where Ray would bury the error's message."""
        with self._loading:
            self._embedder = self._embedder or Embedder(self.choices, self.device, is_build=True)
            return self._embedder

    def identities(self) -> dict[str, dict[str, Any]]:
        return self.embedder.identities()

    def embed(self, jobs: AudioToEmbed, sample_rate: int) -> Embeddings:
        return self.embedder.embed_all(jobs, sample_rate)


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
        loaded.append(get(loading))
        executor.progress.advance(bar)
    for kind, choice in choices.items():
        if len({identities[kind]["fingerprint"] for identities in loaded}) > 1:
            raise UserError(
                f"The workers have different weights or code for {choice.model or choice.encoder}. "
                "Give every node the same, and seed any weights that are drawn at random."
            )
    return EncoderActors(actors, device, loaded[0])
