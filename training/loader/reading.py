"""Turns lists of samples into batches, here or ahead of time in threads.

Reading, checksums and FLAC decoding all release the GIL, and the remixer gives each thread a helper process. Forked
workers would be no gain, and they can hang for good: a fork just after a collective may copy an interpreter lock that
one of the process group's threads is holding.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import torch

from ...common.mapping import map_ahead
from .batches import Batch, collate
from .blends import Blend

BATCHES_AHEAD = 2  # For each worker.

Group = list[list[int]]  # Batches of one pool.
Fetched = tuple[list[int], Mapping[int, bytes]]


def stream(
    blend: Blend, groups: Iterable[Group], epoch: int, num_workers: int, pin_memory: bool, in_runs: bool = False
) -> Iterator[Batch]:
    """Only `in_runs` is a group fetched as one. Otherwise each thread fetches the batch that it decodes."""
    gpu = torch.cuda.current_device() if pin_memory and torch.cuda.is_available() else None

    def fetch(group: Group) -> list[Fetched]:
        fetched = blend.fetch(list(chain(*group)))
        # Each batch holds only its own bytes, so that a pool's memory is freed as it is used up.
        return [
            (numbers, {number: fetched[number] for number in numbers if number in fetched}) for numbers in group[::-1]
        ]

    def read(item: Fetched) -> Batch:
        batch = _read(blend, *item, epoch)
        if gpu is None:
            return batch
        with torch.cuda.device(gpu):  # A new thread would otherwise take memory on GPU 0, from every rank.
            return batch.pin_memory()

    items: Iterable[Fetched] = ((numbers, {}) for group in groups for numbers in group)
    if in_runs and any(part.is_remote for part in blend.parts):
        pools = map_ahead(fetch, groups, min(num_workers, 1), 1)
        items = (pool.pop() for pool in pools for _ in range(len(pool)))
    return map_ahead(read, items, num_workers, BATCHES_AHEAD * num_workers)


def _read(blend: Blend, numbers: list[int], fetched: Mapping[int, bytes], epoch: int) -> Batch:
    if not numbers:
        return _read(blend, [0], {}, epoch).first(0)  # An empty batch takes its widths and types from any sample.
    parts, samples = zip(*blend.read(numbers, epoch, fetched), strict=True)
    keys, lengths, fields = map(list, zip(*samples, strict=True))
    batch = collate(keys, lengths, fields, parts[0].serving.crop_samples)
    batch.datasets = [part.name for part in parts] if len(blend.parts) > 1 else None
    return batch
