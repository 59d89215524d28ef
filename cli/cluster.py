"""Where a command's work runs."""

from contextlib import AbstractContextManager

from ..pipeline.executor.ray_executor import Executor, open_executor
from ..pipeline.progress import progress_bars


def start_executor(
    workers: int | None, address: str | None, device: str | None = None, gpus: int | None = None
) -> AbstractContextManager[Executor]:
    return open_executor(workers, address, progress_bars(), device, gpus)
