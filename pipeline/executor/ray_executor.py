"""Runs functions on Ray, be it a private one or a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from rich.progress import Progress

from ...common.devices import DeviceRequest
from ...common.errors import UserError, WorkerError
from ...common.files import Location
from ...common.mapping import Item, Result, working_on
from ...common.progress import say
from .embedded_ray import connected_ray, embedded_ray
from .ray_errors import explain
from .ray_reports import recent_reports
from .resources import Waiting, autoscaler_limit, count_resources
from .trail import describe_step, leaving_trail

RETRIES = 5  # Of a task or an actor whose worker or node is lost.
SETTLE_SECONDS = 10
STRAGGLER_SECONDS = 120


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int

    def affinity(self, soft: bool) -> NodeAffinitySchedulingStrategy:
        return NodeAffinitySchedulingStrategy(self.id, soft)


@contextmanager
def open_executor(
    workers: int | None, address: str | None, progress: Progress, device: str | None = None, gpus: int | None = None
) -> Iterator["Executor"]:
    """Shows `progress` while it is open. `device` and `gpus` are as `--device` and `--gpus`."""
    if address is not None and workers:
        raise UserError("--address uses all of a cluster's CPUs. Leave out --workers.")
    if workers is not None and workers < 1:
        raise UserError(f"workers is {workers}. Give 1 or more, or None for one per CPU.")
    start = partial(local_executor, workers) if address is None else partial(cluster_executor, address)
    with progress, start(progress, device, gpus) as executor:
        yield executor


@contextmanager
def local_executor(
    workers: int | None, progress: Progress, device: str | None = None, gpus: int | None = None
) -> Iterator["Executor"]:
    request = DeviceRequest.parse(device, gpus)
    # `auto` is settled only when a network needs a place, since much work needs none and torch is slow to import.
    with embedded_ray(workers, None if request.kind == "auto" else request.gpus_here(), request.index):
        yield Executor(progress, is_cluster=False, request=request)


@contextmanager
def cluster_executor(
    address: str, progress: Progress, device: str | None = None, gpus: int | None = None
) -> Iterator["Executor"]:
    request = DeviceRequest.parse(device, gpus)
    if request.index is not None:
        raise UserError(f"{request}: on a cluster, Ray chooses the GPUs. Give --device cuda, or --gpus N.")
    with connected_ray(address):
        executor = Executor(progress, is_cluster=True, request=request)
        if request.kind == "cuda" and not executor.gpus:
            raise UserError(
                f"{request}: the cluster has no GPU. To wait for some, or ask an autoscaler, give --gpus N."
            )
        if not count_resources("CPU").total:  # A waiting task makes an autoscaler add a worker.
            executor.wait_for("CPU", [_map.remote(int, [])])
        yield executor


class Executor:
    def __init__(self, progress: Progress, is_cluster: bool, request: DeviceRequest | None = None) -> None:
        self.progress, self.is_cluster, self.request = progress, is_cluster, request or DeviceRequest()

    @property
    def cpus(self) -> int:
        """As of now: a cluster may grow."""
        return max(count_resources("CPU").total, 1)

    @cached_property
    def gpus(self) -> int:
        """How many the job wants: as asked, or else the free ones, or else one that it can wait for."""
        if self.request.kind == "cpu":
            return 0
        gpus = count_resources("GPU")
        if not self.is_cluster:
            return self.request.gpus or gpus.total
        return self.request.gpus or gpus.free or int(bool(gpus.total or autoscaler_limit("GPU")))

    @cached_property
    def device(self) -> str:
        """Where networks run: cpu or cuda."""
        if self.is_cluster:
            if not self.gpus and self.request.kind == "auto":
                say(self.progress, "The cluster has no GPU, so networks run on CPUs. --gpus N would wait for some.")
            return "cuda" if self.gpus else "cpu"
        if not self.request.gpus_here():
            return "cpu"
        if not self.gpus:
            raise UserError("torch sees a GPU that Ray did not find. Give --device cuda, or --device cpu.")
        return "cuda"

    def wait_for(self, resource: str, tasks: list[Any], enough: int = 1) -> list[Any]:
        """Those of `tasks` that have ended, each of which needs one `resource`. Stragglers beyond `enough` are left."""
        waiting = Waiting(self.progress, resource, len(tasks))
        while len(ready := ray.wait(tasks, num_returns=len(tasks), timeout=1)[0]) < len(tasks):
            if len(ready) >= enough and waiting.seconds > STRAGGLER_SECONDS:
                say(self.progress, f"Going on with {len(ready)} of {len(tasks)} {resource}s: the others are taken.")
                break
            waiting.go_on(len(ready))
        return ready

    def import_ahead(self, module: str) -> None:
        """Has this machine's workers import it now, while the driver is busy with something that needs one core."""
        for _ in range(0 if self.is_cluster else self.cpus):
            _map.remote(_import, [module])

    def require_shared(self, file: Location) -> None:
        """`file` is one that the driver has written to the output folder."""
        self.on_each_node(partial(_require_file, file))

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], label: str, total: int | None = None
    ) -> list[Result]:
        """A `Mapper`."""
        if total is None:
            items = list(items)
            return list(self.stream(function, items, label, min(max(len(items) // (8 * self.cpus), 1), 256)))
        bar, results = self.progress.add_task(label, total=total), []
        for [result] in run_ahead((_map.remote(function, [batch]) for batch in items), 4 * self.cpus, label):
            self.progress.advance(bar, len(result))
            results.append(result)
        self.progress.update(bar, completed=total)
        return results

    def stream(
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, per_task: int = 1
    ) -> Iterator[Result]:
        """As `map`, for results that are too large to hold all at once."""
        bar = self.progress.add_task(label, total=len(items))
        tasks = (_map.remote(function, chunk, label) for chunk in chunks(items, per_task))
        for results in run_ahead(tasks, 4 * self.cpus, label):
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
                raise UserError(f"On the node {node.name}: {error}") from error
            except Exception as error:
                cause = str(error).strip().splitlines()[-1]
                raise UserError(f"The node {node.name} cannot run noisemill ({cause}). Install it there.") from error
        return results


def _import(module: str) -> None:
    import_module(module)


def _require_file(file: Location, _: Node) -> None:
    try:
        is_shared = file.exists()
    except Exception as error:  # Each file system has its own kinds, for credentials and for the network.
        raise UserError(f"{file.parent} cannot be opened: {error}") from None
    if not is_shared:
        raise UserError(f"{file.parent} is not the folder that the driver sees. Give --out a shared folder.")


def get(reference: Any, stage: str = "") -> Any:
    """`ray.get`, raising a worker's error as it was written. `stage` is named if the worker could not say more."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = explain(error)
        if stage and not hasattr(cause, "__notes__"):
            cause.add_note(describe_step(stage))
        if recent_reports:
            error.__cause__ = WorkerError("\n".join(["Ray's last reports:", *recent_reports.copy()]))
        raise cause from error  # For the log: Ray's error holds the worker's traceback.


def chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def run_ahead(tasks: Iterable[Any], limit: int, stage: str = "") -> Iterator[Any]:
    """The results of lazily submitted tasks, in order, with at most `limit` submitted and not yet consumed.

    If it stops early, those in flight get a moment to finish. They are not cancelled: that can abort Ray 2.61's driver.
    """
    pending: deque[Any] = deque()

    def finish_first() -> Any:
        result = get(pending[0], stage)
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
def _map(function: Callable[[Item], Result], items: Sequence[Item], stage: str = "") -> list[Result]:
    results = []
    with leaving_trail():
        for item in items:
            if stage:
                working_on(stage, item)
            results.append(function(item))
    return results
