"""Keeps each measurement under its audio's content, its settings and the code, so none is repeated or stale."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ....common.code_hashes import noisemill_hash
from ....common.file_hashes import file_sha256
from ....common.files import Location
from ....common.seeding import digest
from ....pipeline.executor.ray_executor import Executor
from .sounds import Measured, attempt

FILES_PER_TASK = 4

Request = tuple[Any, ...]  # A measure's arguments. A Location among them stands for the file's content.


class Measurements:
    def __init__(self, executor: Executor, cache: sqlite3.Connection) -> None:
        self.executor, self._cache = executor, cache
        self._hashes: dict[Location, str] = {}
        cache.execute("CREATE TABLE IF NOT EXISTS measured (key TEXT PRIMARY KEY, value TEXT)")

    def apply(self, function: Callable[..., Measured], jobs: Sequence[Request], label: str) -> list[Measured]:
        """Of a function that depends on nothing but its arguments."""
        stream = partial(self.executor.stream, partial(attempt, function), label=label, per_task=FILES_PER_TASK)
        return self.take([function.__module__, function.__qualname__], jobs, stream)

    def take(
        self, identity: Any, jobs: Sequence[Request], run: Callable[[Sequence[Request]], Iterable[Measured]]
    ) -> list[Measured]:
        """`run` is given the jobs that are new. `identity` is all else that decides its results."""
        paths = {part: None for job in jobs for part in job if isinstance(part, Location) and part not in self._hashes}
        if paths:
            self._hashes |= zip(paths, self.executor.map(file_sha256, list(paths), "Hashing"), strict=True)
        keys = [digest(noisemill_hash(), identity, [self._hashes.get(part, part) for part in job]) for job in jobs]
        results: dict[str, Measured] = {}
        wanted: dict[str, Request] = {}
        for key, job in dict(zip(keys, jobs, strict=True)).items():
            if row := self._cache.execute("SELECT value FROM measured WHERE key = ?", [key]).fetchone():
                results[key] = json.loads(row[0])
            else:
                wanted[key] = job
        for key, measured in zip(wanted, run(list(wanted.values())) if wanted else (), strict=True):
            results[key] = measured
            if not measured.get("may_pass"):  # A file that could not be read may be readable next time.
                with self._cache:
                    self._cache.execute("INSERT INTO measured VALUES (?, ?)", [key, json.dumps(measured)])
        return [results[key] for key in keys]
