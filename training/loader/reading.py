"""Turns lists of rows into batches, here or ahead of time in threads.

Reading, checksums and FLAC decoding all release the GIL. Forked workers would be no gain, and they can hang for good:
a fork just after a collective may copy an interpreter lock that one of the process group's threads is holding.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from ...pipeline.dataset.sample_store import SampleStore
from .batches import Batch, collate

BATCHES_AHEAD = 2  # For each worker.


class BatchReader:
    def __init__(self, store: SampleStore, fields: Sequence[str]) -> None:
        self.store, self.fields = store, fields

    def stream(self, batches: Iterable[list[int]], num_workers: int, pin_memory: bool) -> Iterator[Batch]:
        gpu = torch.cuda.current_device() if pin_memory and torch.cuda.is_available() else None
        if not num_workers:
            yield from (self._read(rows, gpu) for rows in batches)
            return
        pool = ThreadPoolExecutor(num_workers, "ShardLoader")
        ahead: deque[Future[Batch]] = deque()
        try:
            for rows in batches:
                ahead.append(pool.submit(self._read, rows, gpu))
                if len(ahead) > BATCHES_AHEAD * num_workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _read(self, rows: list[int], gpu: int | None) -> Batch:
        if not rows:
            return self._read([0], gpu).first(0)  # An empty batch takes its widths and types from any sample.
        keys = [self.store.keys[row].as_py() for row in rows]
        samples = self.store.read(rows, self.fields)
        batch = collate(keys, self.store.lengths[rows], samples)
        if gpu is None:
            return batch
        with torch.cuda.device(gpu):  # A new thread would otherwise take memory on GPU 0, from every rank.
            return batch.pin_memory()
