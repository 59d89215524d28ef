"""Ray actors that each hold a copy of some networks: one on each GPU, or as many as the CPUs and memory allow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
import torch

from ...common.devices import check_gpu_from_ray
from ...common.errors import UserError
from ...common.memory import Weighty, copies_that_fit
from .ray_executor import RETRIES, Executor, Node, get


@dataclass(frozen=True)
class Pool:
    """The actors end when it is dropped."""

    actors: list[Any]
    device: str  # cpu or cuda


def start_pool(
    executor: Executor,
    actor_class: type,
    arguments: Sequence[Any],
    networks: Mapping[str, Weighty],
    *,
    threads: int | None = None,
    per_node: int | None = None,
    most: int | None = None,
    max_concurrency: int = 1,
    prepare: Callable[[], None] = lambda: None,
) -> Pool:
    """Makes each actor as `actor_class(*arguments, device, threads)`, and returns once all have their place.

    `networks`, by the name to show, are what each will load. On CPUs, a node gets at most `per_node` actors, of
    `threads` each or else sharing its CPUs. There are at most `most` in all. `prepare` runs once they are known to fit.
    """
    device = executor.device
    places: list[tuple[dict[str, Any], int]] = []  # Each actor's options and threads.
    if device == "cuda":
        places = [({"num_gpus": 1}, threads or 1)] * executor.gpus
        for number in range(0 if executor.is_cluster else executor.gpus):
            copies_that_fit(networks, torch.device("cuda", executor.request.index or number), idle=True)
    else:
        for node, fitting in executor.on_each_node(partial(_copies_on, networks)).items():
            count = min(fitting, per_node or fitting, most or fitting)
            options = {"scheduling_strategy": node.affinity(soft=True)}
            places += [(options, threads or node.cpus // count) for _ in range(count)]
    prepare()
    # The actors reserve no CPU: on a small machine they would leave none for the tasks that feed them.
    remote_class = ray.remote(
        num_cpus=0, max_restarts=RETRIES, max_task_retries=RETRIES, max_concurrency=max_concurrency
    )(actor_class)
    actors = [
        remote_class.options(**options).remote(*arguments, device, actor_threads)
        for options, actor_threads in places[:most]
    ]
    return Pool(_placed_on_gpus(actors, executor) if device == "cuda" else actors, device)


def _copies_on(networks: Mapping[str, Weighty], node: Node) -> int:
    return node.cpus and min(node.cpus, copies_that_fit(networks, torch.device("cpu")))


def _placed_on_gpus(actors: list[Any], executor: Executor) -> list[Any]:
    """An actor that waits for a GPU is what makes an autoscaler add one. Without `--gpus`, the job makes do."""
    checks = {actor.__ray_call__.remote(check_gpu_from_ray): actor for actor in actors}
    ready = executor.wait_for("GPU", list(checks), enough=len(checks) if executor.request.gpus else 1)
    try:
        for check in ready:
            get(check)
    except UserError:
        ready = []
        raise
    finally:
        for check in checks.keys() - ready:
            ray.kill(checks[check])
    return [checks[check] for check in ready]
