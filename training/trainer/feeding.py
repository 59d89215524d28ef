"""Gives the trainer each step's batches with their checks and draws already done."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import torch

from ...common.mapping import map_ahead
from ..loader.shard_loader import ShardLoader
from .config import Config
from .encoders import Embed
from .learner import Drawn, Learner

STEPS_AHEAD = 2

# A step's batches, and the loader's state after them. The loader itself may have moved on.
Step = tuple[list[Drawn], dict[str, Any]]
Steps = Generator[Step, None, None]


def feed(loader: ShardLoader, learner: Learner, steps: range, embed: Embed = iter) -> Steps:
    """If the loader has workers, one more thread prepares the next steps. A step never spans two epochs."""

    def prepare() -> Steps:
        if learner.device.type == "cuda" and learner.device.index is not None:
            torch.cuda.set_device(learner.device)  # A new thread would pin its memory through GPU 0.
        size, epoch = learner.config.trainer.accumulation, embed(loader)
        for step in steps:
            if not (batches := list(islice(epoch, size))):
                epoch = embed(loader)
                batches = list(islice(epoch, size))
            yield learner.prepare(batches, step), loader.state_dict()

    with closing(prepare()) as prepared:
        yield from map_ahead(lambda _: next(prepared), steps, min(loader.num_workers, 1), STEPS_AHEAD, wait=True)


@contextmanager
def sharing_cores(config: Config, micro_batches: int = 1) -> Iterator[None]:
    """Leaves cores for the work beside a step: one of torch's threads that has no core stalls the others."""
    threads = every = torch.get_num_threads()
    if micro_batches > 1:
        threads //= micro_batches
    elif workers := config.trainer.loader_workers:
        if config.data.remix:
            threads -= min(workers, every // 2)
        if config.runs_encoders:  # In the feeding thread, which has as many threads again.
            threads //= 2
    torch.set_num_threads(max(threads, 1))
    try:
        yield
    finally:
        torch.set_num_threads(every)
