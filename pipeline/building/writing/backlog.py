"""The work that a build has handed out and that is not yet done: enough to busy every worker, and no more."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import ray

from ...executor.ray_executor import SETTLE_SECONDS, Executor, get
from ..output.completion import CompletionMarker

# Chunks for each encoder, beside one for each CPU to render: one that runs, and two that wait out a slow write.
CHUNKS_PER_ACTOR = 3


class _Pending(NamedTuple):
    path: str
    chunks: int
    on_written: Callable[[CompletionMarker], None]


class Backlog:
    """Its limits span files and splits, so the encoders never run dry at the end of one. Leaving it waits for all."""

    def __init__(self, executor: Executor, actors: Sequence[Any]) -> None:
        self._executor, self._actors = executor, actors
        self._chunks: dict[Any, tuple[int, float]] = {}  # The actor and the weight, by the embeddings to come.
        self._files: dict[Any, _Pending] = {}  # By the marker to come, oldest first.
        self._loads = [0.0] * len(actors)
        self._most_chunks = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            while self._files and error is None:
                self._await_one()
        finally:  # Files get a moment to finish. They are not cancelled: that can abort Ray 2.61's driver.
            if self._files and ray.is_initialized():
                ray.wait(list(self._files), num_returns=len(self._files), timeout=SETTLE_SECONDS, fetch_local=False)

    def make_room_for_file(self) -> None:
        """Where writing is slowest, chunks would fill the memory. The oldest file is free, however large."""
        self._most_chunks = self._executor.cpus + CHUNKS_PER_ACTOR * len(self._actors)
        while sum([file.chunks for file in self._files.values() if file.chunks][1:]) >= 2 * self._most_chunks:
            self._await_one()

    def add_file(self, path: str, marker: Any, chunks: int, on_written: Callable[[CompletionMarker], None]) -> None:
        self._files[marker] = _Pending(path, chunks, on_written)

    def embed(self, render: Callable[[], Sequence[Any]], sample_rate: int, weight: float) -> tuple[Any, Any]:
        """References to a chunk and to its embeddings, once there is room for it. The least busy actor takes it."""
        while sum(self._loads) >= self._most_chunks:
            self._await_one()
        actor = self._loads.index(min(self._loads))
        rendered, jobs, origins = render()
        embeddings = self._actors[actor].embed.remote(jobs, sample_rate, origins)
        self._chunks[embeddings] = actor, weight
        self._loads[actor] += weight
        return rendered, embeddings

    def _await_one(self) -> None:
        """A chunk's error is raised by the file that needs it."""
        [done], _ = ray.wait([*self._files, *self._chunks], fetch_local=False)
        if done in self._files:
            file = self._files.pop(done)
            file.on_written(get(done, f"making {file.path}"))
        else:
            actor, weight = self._chunks.pop(done)
            self._loads[actor] -= weight
