"""Gives the trainer each step's batches with their checks and draws already done."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, TypeVar

import torch

from ..loader.shard_loader import ShardLoader
from .config import Config
from .encoders import Embed
from .learner import Drawn, Learner

STEPS_AHEAD = 2

T = TypeVar("T")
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

    return _ahead(prepare()) if loader.num_workers else prepare()


@contextmanager
def sharing_cores(config: Config, lanes: int = 1) -> Iterator[None]:
    """Leaves cores for the work beside a step: one of torch's threads that has no core stalls the others."""
    threads = every = torch.get_num_threads()
    if lanes > 1:
        threads //= lanes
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


def _ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items, and any error in its turn."""
    with closing(items):
        pool = ThreadPoolExecutor(1, "feed")
        try:
            waiting = deque(pool.submit(next, items, None) for _ in range(STEPS_AHEAD))
            while (item := waiting.popleft().result()) is not None:
                waiting.append(pool.submit(next, items, None))
                yield item
        finally:
            pool.shutdown(cancel_futures=True)
