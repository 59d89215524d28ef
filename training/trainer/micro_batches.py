"""Takes the gradients of a batch's rows side by side, in a few threads.

The band-split network is made of operations too small for torch to share among cores. A sample's losses do not depend
on its batch mates, so the micro-batches' gradients add up to the batch's.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ..loader.batches import Batch
from ..models.cuda_graphs import map_tensors
from ..ranks import detect_ranks
from .config import Config
from .objective import Draws

MOST_MICRO_BATCHES = 4  # More would wait for the GIL.


def count_micro_batches(config: Config, device: torch.device) -> int:
    """A transformer's dropout draws from one generator, and DDP and the compiler expect one backward pass."""
    is_plain = device.type == "cpu" and detect_ranks()[1] == 1 and not config.trainer.compile
    return min(torch.get_num_threads(), MOST_MICRO_BATCHES) if config.model.band_split and is_plain else 1


class MicroBatches:
    def __init__(self, count: int, objective: Callable[[Batch, Draws], Tensor], weights: Sequence[Tensor]) -> None:
        self._count, self._objective, self._weights = count, objective, weights
        self._pool = ThreadPoolExecutor(count, "micro-batch")

    def add_gradients(self, batch: Batch, draws: Draws, scales: Tensor) -> Tensor:
        """Of the losses' sums times `scales`. They are added in order, so a seed gives the same weights."""
        count = min(self._count, len(batch.keys))

        def take(number: int) -> tuple[Tensor, Sequence[Tensor]]:
            sums = self._objective(*map_tensors(lambda tensor: tensor.tensor_split(count)[number], (batch, draws)))
            return sums.detach(), torch.autograd.grad(sums, self._weights, scales)

        sums, gradients = zip(*self._pool.map(take, range(count)), strict=True)
        for weight, *parts in zip(self._weights, *gradients, strict=True):
            weight.grad = sum(parts, torch.zeros_like(weight) if weight.grad is None else weight.grad)
        return torch.stack(sums).sum(dim=0)
