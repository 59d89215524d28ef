"""Ray actors that each load the encoders once: one per GPU, or as many as the CPUs and memory allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import ray
import torch

from ..recipes.schema import Recipe
from .embedder import Choices, Embedder, download, footprints
from .encoders.devices import copies_that_fit
from .executor import Executor, get
from .mixing import to_float
from .render import RenderedSample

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

    def embed_samples(self, samples: Sequence[RenderedSample], recipe: Recipe) -> list[dict[str, np.ndarray]]:
        return self.embedder.embed_samples(samples, recipe.sample_rate)

    def embed_targets(self, targets: Sequence[np.ndarray], recipe: Recipe) -> np.ndarray:
        return np.stack(self.embedder.embed("speaker", list(map(to_float, targets)), recipe.sample_rate))


@dataclass(frozen=True)
class EncoderActors:
    actors: list[Any]
    identities: dict[str, dict[str, Any]]


def start_encoders(choices: Choices, executor: Executor) -> EncoderActors | None:
    """Returns once every actor has loaded its models. The actors end when the result is dropped."""
    if not choices:
        return None
    sizes = footprints(choices)
    if executor.gpus and torch.cuda.is_available():
        device, count, threads = "cuda", executor.gpus, 1
        for number in range(count):
            copies_that_fit(sizes, torch.device("cuda", number), idle=True)
    else:
        device, count, threads = "cpu", min(executor.cpus, copies_that_fit(sizes, torch.device("cpu"))), 1
        if sum(size.weight_bytes for size in sizes.values()) > HEAVY_BYTES:
            count, threads = 1, torch.get_num_threads()
    download(choices)
    # The actors reserve no CPU: on a small machine they would leave none for the tasks that feed them.
    actor_class = ray.remote(num_cpus=0, num_gpus=int(device == "cuda"), max_restarts=2, max_task_retries=2)(
        EncoderActor
    )
    actors = [actor_class.remote(choices, device, threads) for _ in range(count)]
    bar = executor.progress.add_task(f"Loading encoders on {device}", total=count)
    for loading in [actor.identities.remote() for actor in actors]:
        identities = get(loading)
        executor.progress.advance(bar)
    return EncoderActors(actors, identities)
