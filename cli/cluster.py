"""Where a command's work runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..pipeline.executor import Executor, cluster_executor, local_executor
from ..pipeline.progress import progress_bars
from ..recipes.errors import UserError


@contextmanager
def start_executor(workers: int | None, address: str | None) -> Iterator[Executor]:
    if address is not None and workers:
        raise UserError("--address uses all of a cluster's CPUs and GPUs. Leave out --workers.")
    with (
        progress_bars() as progress,
        local_executor(workers, progress) if address is None else cluster_executor(address, progress) as executor,
    ):
        yield executor
