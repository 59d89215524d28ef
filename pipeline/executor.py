"""Runs functions on Ray, be it a private one or a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from rich.progress import Progress

from ..recipes.corpora.base import Item, Result
from ..recipes.errors import UserError
from .embedded_ray import connected_ray, embedded_ray
from .files import Location

RETRIES = 5  # Of a task or an actor whose worker or node is lost.
SETTLE_SECONDS = 10


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int

    def affinity(self, soft: bool) -> NodeAffinitySchedulingStrategy:
        return NodeAffinitySchedulingStrategy(self.id, soft)


@contextmanager
def open_executor(workers: int | None, address: str | None, progress: Progress) -> Iterator["Executor"]:
    """Shows `progress` while it is open."""
    if address is not None and workers:
        raise UserError("--address uses all of a cluster's CPUs and GPUs. Leave out --workers.")
    if workers is not None and workers < 1:
        raise UserError(f"workers is {workers}. Give 1 or more, or None for one per CPU.")
    with progress, local_executor(workers, progress) if address is None else cluster_executor(address, progress) as own:
        yield own


@contextmanager
def local_executor(workers: int | None, progress: Progress) -> Iterator["Executor"]:
    with embedded_ray(workers):
        yield Executor(progress, is_cluster=False)


@contextmanager
def cluster_executor(address: str, progress: Progress) -> Iterator["Executor"]:
    with connected_ray(address):
        yield Executor(progress, is_cluster=True)


class Executor:
    def __init__(self, progress: Progress, is_cluster: bool) -> None:
        self.progress, self.is_cluster = progress, is_cluster
        resources = ray.cluster_resources()
        self.cpus, self.gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        if not self.cpus:
            raise UserError("The Ray cluster has no CPU to run tasks on. Start its workers first.")

    @property
    def can_use_gpus(self) -> bool:
        """Ray also counts the GPUs of a machine whose torch is built without CUDA."""
        import torch

        return bool(self.gpus) and (self.is_cluster or torch.cuda.is_available())

    def require_shared(self, file: Location) -> None:
        """`file` is one that the driver has written to the output folder."""
        self.on_each_node(partial(_require_file, file))

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        return list(self.stream(function, items, label, min(max(len(items) // (8 * self.cpus), 1), 256)))

    def stream(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, per_task: int = 1
    ) -> Iterator[Result]:
        """As `map`, for results that are too large to hold all at once."""
        bar = self.progress.add_task(label, total=len(items))
        tasks = (_map.remote(function, chunk) for chunk in chunks(items, per_task))
        for results in run_ahead(tasks, 4 * self.cpus):
            self.progress.advance(bar, len(results))
            yield from results

    def on_each_node(self, function: Callable[[Node], Result]) -> dict[Node, Result]:
        """On each node that can run tasks. Raises the first node's error, with its name."""
        nodes = [
            Node(node["NodeID"], node["NodeName"], int(node["Resources"].get("CPU", 0)))
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].keys() & {"CPU", "GPU"}
        ]
        if not self.is_cluster:
            return {node: function(node) for node in nodes}
        tasks = [
            _map.options(num_cpus=0, scheduling_strategy=node.affinity(False)).remote(function, [node])
            for node in nodes
        ]
        results = {}
        for node, task in zip(nodes, tasks, strict=True):
            try:
                [results[node]] = get(task)
            except (UserError, OSError) as error:
                raise UserError(f"On the node {node.name}: {error}") from None
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                raise UserError(f"The node {node.name} cannot run noisemill ({cause}). Install it there.") from None
        return results


def _require_file(file: Location, _: Node) -> None:
    try:
        is_shared = file.exists()
    except Exception as error:  # Each file system has its own kinds, for credentials and for the network.
        raise UserError(f"{file.parent} cannot be opened: {error}") from None
    if not is_shared:
        raise UserError(f"{file.parent} is not the folder that the driver sees. Give --out a shared folder.")


def get(reference: Any) -> Any:
    """`ray.get`, raising a worker's message for the user as it was written."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause: BaseException = error
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        if isinstance(cause, UserError | OSError):
            raise cause from None
        if isinstance(cause, ray.exceptions.OutOfMemoryError):
            raise UserError("A machine ran out of memory. Lower --workers or shards.samples.") from None
        if isinstance(cause, ray.exceptions.RayError):
            raise UserError(f"Ray could not recover from a failure: {' '.join(str(cause).split())}") from None
        raise


def chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def run_ahead(tasks: Iterable[Any], limit: int) -> Iterator[Any]:
    """The results of lazily submitted tasks, in order, with at most `limit` submitted and not yet consumed.

    If it stops early, those in flight get a moment to finish. They are not cancelled: that can abort Ray 2.61's driver.
    """
    pending: deque[Any] = deque()

    def finish_first() -> Any:
        result = get(pending[0])
        pending.popleft()
        return result

    try:
        for task in tasks:
            pending.append(task)
            if len(pending) >= limit:
                yield finish_first()
        while pending:
            yield finish_first()
    finally:
        if pending and ray.is_initialized():
            ray.wait(list(pending), num_returns=len(pending), timeout=SETTLE_SECONDS, fetch_local=False)


@ray.remote(max_retries=RETRIES)
def _map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]
