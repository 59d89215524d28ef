"""The processes of one job: which this is, and how they act together."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

from ..common.errors import UserError, is_disk_full
from .interfaces import talk_towards

T = TypeVar("T")


def detect_ranks() -> tuple[int, int]:
    """This process's rank and the world size: the process group's, or else the launcher's."""
    if distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "1")
    if world_size == "1":
        return 0, 1
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise UserError(f"WORLD_SIZE is {world_size!r} and RANK is {rank!r}. Set both, as torchrun does, or neither.")
    return int(rank), int(world_size)


def is_main() -> bool:
    return detect_ranks()[0] == 0


def backend_for(device: torch.device) -> str:
    # With gloo beside NCCL, ranks can agree on small things without waiting for their GPUs.
    return "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"


@contextmanager
def launched_group(device: torch.device) -> Iterator[None]:
    """Joins the process group that torchrun describes, if there is one that is not joined yet."""
    is_ours = detect_ranks()[1] > 1 and not distributed.is_initialized()
    if is_ours:
        if os.environ.get("LOCAL_WORLD_SIZE") != os.environ["WORLD_SIZE"]:
            talk_towards(os.environ.get("MASTER_ADDR", "localhost"))
        try:
            distributed.init_process_group(backend_for(device))
        except ValueError as error:
            raise UserError(f"{error}. Start the job with torchrun, or unset WORLD_SIZE.") from None
    try:
        yield
    finally:
        if is_ours:
            distributed.destroy_process_group()


def sum_over_ranks(values: list[list[float]]) -> torch.Tensor:
    total = torch.tensor(values, dtype=torch.float64)
    if distributed.is_initialized():
        distributed.all_reduce(total)
    return total


def on_every_rank(action: Callable[[], T]) -> list[T]:
    """Each rank's result. A mistake on one rank is raised on all, so that none is left waiting."""
    if not distributed.is_initialized():
        return [action()]
    outcome: T | Exception
    try:
        outcome = action()
    except (UserError, OSError) as error:
        outcome = error if is_disk_full(error) else UserError(str(error))
    outcomes: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(outcomes, outcome)
    for gathered in outcomes:
        if isinstance(gathered, UserError | OSError):
            raise gathered
    return outcomes


def failing_together(action: Callable[[], T]) -> T:
    """As `on_every_rank`, but each rank keeps its result to itself."""
    results: list[T] = []
    on_every_rank(lambda: results.append(action()))
    return results[0]


def on_main(action: Callable[[], T]) -> T:
    """Rank 0's result, on every rank."""
    results: list[Any] = on_every_rank(lambda: action() if is_main() else None)
    return results[0]
