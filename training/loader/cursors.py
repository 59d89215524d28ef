"""Where a loader stands, and how the workers of a DataLoader around it agree on where a pass starts."""

import fcntl
import json
import multiprocessing
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

# Samples are shuffled one by one, or in runs of a shard. UNEVEN is the first, with no fixed number of batches: the
# order of noisemill 0.2, whose states name none. A state keeps its order, even if its dataset moves to or from a URL.
SAMPLES, RUNS, UNEVEN = "samples", "runs", "uneven"
PASSES_KEPT = 8  # The workers of a pass that was dropped at once may start after those of the next.


class Cursor(NamedTuple):
    order: str
    epoch: int
    position: int = 0  # Samples of the epoch that all ranks together have consumed.
    readers: int = 1  # How many readers the runs of this epoch were laid out for.

    def next_epoch(self) -> "Cursor":
        return Cursor(self.order, self.epoch + 1)


class NextPass:
    """Where the next pass starts.

    A DataLoader gives its workers copies of the loader, and never calls the original. So the first worker to start puts
    the cursor in a small file, and from then on the file holds it for the original and for all its workers.
    """

    def __init__(self, cursor: Cursor, stem: str | None = None) -> None:
        self._cursor, self.passes_here = cursor, 0
        self._stem = stem or os.path.join(tempfile.gettempdir(), f"noisemill-loader-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove, self._stem)

    def __reduce__(self) -> tuple[Any, ...]:
        """Any copy but a new process's is a loader of its own."""
        return NextPass, (self.get()[0], self._stem if get_spawning_popen() else None)

    def get(self) -> tuple[Cursor, bool]:
        """And whether workers have begun a pass since it was last set."""
        if not _path(self._stem).exists():
            return self._cursor, False
        with self._record() as record:
            return Cursor(*record["next"]), record["by_workers"]

    def set(self, cursor: Cursor) -> None:
        self._cursor = cursor
        if _path(self._stem).exists():
            with self._record() as record:
                record.update(next=cursor, by_workers=False)

    def join(self, restored: Cursor | None = None) -> Cursor:
        """In a worker: where the pass that it is beginning starts. The first to ask moves the next pass on."""
        worker = get_worker_info()
        assert worker is not None
        self.passes_here += 1  # A persistent worker keeps its seed.
        name = [worker.seed - worker.id, self.passes_here]
        with self._record() as record:
            this_pass = next((begun for begun in reversed(record["passes"]) if begun["name"] == name), None)
            # A program may seed torch alike before every pass.
            if this_pass is None or worker.id in this_pass["workers"]:
                this_pass = {"name": name, "workers": [], "start": restored or record["next"]}
                passes = [*record["passes"], this_pass][-PASSES_KEPT:]
                record.update(passes=passes, next=Cursor(*this_pass["start"]).next_epoch(), by_workers=True)
            this_pass["workers"].append(worker.id)
            return Cursor(*this_pass["start"])

    @contextmanager
    def _record(self) -> Iterator[dict[str, Any]]:
        with _path(self._stem).open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                file.seek(0)
                text = file.read()
                record = json.loads(text) if text else {"next": self._cursor, "by_workers": False, "passes": []}
                yield record
                file.truncate(0)
                file.write(json.dumps(record))
                file.flush()
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if another thread has forked meanwhile.


def _path(stem: str) -> Path:
    """Ranks that were forked or spawned with one loader each have their own."""
    parent = multiprocessing.parent_process()
    return Path(f"{stem}-{parent.pid if parent and get_worker_info() else os.getpid()}")


def _remove(stem: str) -> None:
    Path(f"{stem}-{os.getpid()}").unlink(missing_ok=True)
