"""Turns lists of rows into batches, here or in worker processes."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import soundfile
import torch
from torch.utils.data import DataLoader

from ..recipes.errors import UserError
from .batches import Batch, collate
from .members import decode_members
from .sample_store import SampleStore


class BatchReader(torch.utils.data.Dataset[Batch | UserError]):
    def __init__(self, store: SampleStore, fields: Sequence[str]) -> None:
        self.store, self.fields = store, fields

    def stream(self, batches: Iterable[list[int]], num_workers: int, pin_memory: bool) -> Iterator[Batch]:
        for batch in DataLoader(
            self,
            batch_size=None,
            sampler=batches,
            num_workers=num_workers,
            pin_memory=pin_memory,
            worker_init_fn=_leave_signals_to_the_parent,
            generator=torch.Generator(),  # It would otherwise draw a seed from the global one.
        ):
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def __getitem__(self, rows: list[int]) -> Batch | UserError:
        """An error is returned, because torch would wrap a raised one in a worker's traceback."""
        try:
            # An empty batch takes its widths and types from any sample.
            return self._read(rows) if rows else self._read([0]).first(0)
        except UserError as error:
            return error

    def _read(self, rows: list[int]) -> Batch:
        keys = [self.store.keys[row].as_py() for row in rows]
        samples = list(map(self._decode, rows, keys, self.store.fetch(rows)))
        return collate(keys, self.store.lengths[rows], samples)

    def _decode(self, row: int, key: str, data: bytes) -> dict[str, Any]:
        try:
            sample = decode_members(data, key, self.fields)
        except (ValueError, soundfile.SoundFileError) as error:
            raise self.store.damage(row, error) from None
        if any(len(sample[name]) != self.store.lengths[row] for name in ("noisy", "clean") if name in sample):
            raise self.store.damage(row, "its audio is not the length that the index gives")
        return sample


def _leave_signals_to_the_parent(_worker: int) -> None:
    """Schedulers signal every process of a job. A worker that died of it would crash a parent that is saving."""

    def end_when_the_parent_says() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):  # macOS cannot tell who sent a signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=end_when_the_parent_says, daemon=True).start()
