"""Ray actors that each load the encoders once: one per GPU, or as many as the CPUs and memory allow."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import ray
import torch

from ..recipes.errors import UserError
from .embedder import Choices, Embedder, download, footprints
from .embeddings import Embeddings, Jobs
from .encoders.devices import copies_that_fit
from .executor import RETRIES, Executor, Node, get

# Encoders above this size run as one actor on all cores; lighter ones as several, on one thread each.
# Threads change an embedding's last bits, so their number must not follow the number of workers.
HEAVY_BYTES = 2**30


class EncoderActor:
    def __init__(self, choices: Choices, device: str, threads: int) -> None:
        self.choices, self.device = choices, torch.device(device)
        torch.set_num_threads(threads)

    @cached_property
    def embedder(self) -> Embedder:
        """Not loaded in __init__, where Ray would bury the error's message."""
        return Embedder(self.choices, self.device)

    def identities(self) -> dict[str, dict[str, Any]]:
        return self.embedder.identities()

    def embed(self, jobs: Jobs, sample_rate: int) -> Embeddings:
        return self.embedder.embed_all(jobs, sample_rate)


@dataclass(frozen=True)
class EncoderActors:
    actors: list[Any]
    device: str
    identities: dict[str, dict[str, Any]]


def start_encoders(choices: Choices, executor: Executor) -> EncoderActors:
    """Returns once every actor has loaded its models. The actors end when the result is dropped."""
    # The actors reserve no CPU: on a small machine they would leave none for the tasks that feed them.
    actor_class = ray.remote(num_cpus=0, max_restarts=RETRIES, max_task_retries=RETRIES)(EncoderActor)
    places: list[tuple[dict[str, Any], int]]  # Each actor's options and threads.
    if executor.can_use_gpus:
        device, places = "cuda", [({"num_gpus": 1}, 1)] * executor.gpus
        for number in range(0 if executor.is_cluster else executor.gpus):
            copies_that_fit(footprints(choices), torch.device("cuda", number), idle=True)
    else:
        by_node = executor.on_each_node(partial(_cpu_actors, choices, executor.is_cluster))
        device = "cpu"
        places = [({"scheduling_strategy": node.affinity(soft=True)}, n) for node, own in by_node.items() for n in own]
    if not executor.is_cluster:  # A cluster's nodes each fetch their own.
        download(choices)
    actors = [actor_class.options(**options).remote(choices, device, threads) for options, threads in places]
    bar = executor.progress.add_task(f"Loading encoders on {device}", total=len(actors))
    loaded = []
    for loading in [actor.identities.remote() for actor in actors]:
        loaded.append(get(loading))
        executor.progress.advance(bar)
    for kind, choice in choices.items():
        if len({identities[kind]["fingerprint"] for identities in loaded}) > 1:
            raise UserError(f"The nodes have different weights for {choice.model}. Give them all the same.")
    return EncoderActors(actors, device, loaded[0])


def _cpu_actors(choices: Choices, is_cluster: bool, node: Node) -> list[int]:
    """The number of threads of each actor on this node."""
    sizes = footprints(choices)
    count = min(node.cpus, copies_that_fit(sizes, torch.device("cpu")))
    if sum(size.weight_bytes for size in sizes.values()) > HEAVY_BYTES:
        return [node.cpus if is_cluster else torch.get_num_threads()]
    return [1] * count
