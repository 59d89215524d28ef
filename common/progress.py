"""Progress, on standard error: bars on a terminal, and lines of a log anywhere else."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    Task,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

LOG_SECONDS = 30.0


def progress_bars(in_bytes: bool = False, shown: bool = True) -> Progress:
    if not shown:
        return Progress(disable=True)
    console = Console(stderr=True)
    if not (console.is_interactive or console.is_jupyter):
        return ProgressLog(console, in_bytes)
    amounts = (DownloadColumn(), TransferSpeedColumn()) if in_bytes else (MofNCompleteColumn(), TimeElapsedColumn())
    label = TextColumn("{task.description}", markup=False)
    return Progress(label, BarColumn(), *amounts, TimeRemainingColumn(), console=console, refresh_per_second=4)


def say(progress: Progress, text: str) -> None:
    """A line above the bars, even where they are turned off."""
    console = Console(stderr=True) if progress.disable else progress.console
    console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def stage(progress: Progress, label: str) -> Iterator[None]:
    """Shows work that has no steps to count."""
    bar = progress.add_task(label, total=None)
    yield
    progress.update(bar, total=1, completed=1)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class ProgressLog(Progress):
    """Writes a line when a stage starts, when it ends, and at intervals between."""

    def __init__(self, console: Console, in_bytes: bool = False) -> None:
        self._in_bytes, self._stopped = in_bytes, threading.Event()
        self._origins: dict[TaskID, tuple[float, float]] = {}  # Of each running stage: its time, and its count then.
        super().__init__(console=console, auto_refresh=False)  # Or `track` would leave the counting to the bars.

    def start(self) -> None:
        self._stopped = threading.Event()
        threading.Thread(target=self._log_at_intervals, args=[self._stopped], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def refresh(self) -> None:
        """There are no bars to draw."""

    def add_task(self, *arguments: Any, **options: Any) -> TaskID:
        self._begin(task_id := super().add_task(*arguments, **options))
        return task_id

    def reset(self, task_id: TaskID, **options: Any) -> None:
        super().reset(task_id, **options)
        self._begin(task_id)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        self.update(task_id, advance=advance)

    def update(self, task_id: TaskID, **changes: Any) -> None:
        with self._lock:
            task = self._tasks[task_id]
            is_resumed = "total" in changes and not task.completed  # What a download already had is not speed.
            super().update(task_id, **changes)
            if task_id in self._origins and task.finished:
                self._log(self._describe(task))
                del self._origins[task_id]
            elif task_id in self._origins and is_resumed:
                self._origins[task_id] = self._origins[task_id][0], task.completed

    def log_running(self) -> None:
        with self._lock:
            for line in [self._describe(task) for task in self.tasks if task.id in self._origins] or ["Still working"]:
                self._log(line)

    def _log_at_intervals(self, stopped: threading.Event) -> None:
        while not stopped.wait(LOG_SECONDS):
            self.log_running()

    def _begin(self, task_id: TaskID) -> None:
        with self._lock:
            task = self._tasks[task_id]
            if task.remaining != 0:
                self._origins[task_id] = self.get_time(), task.completed
                is_counted = task.total is not None and not self._in_bytes  # A download learns its size later.
                self._log(f"{task.description}: {self._share(task) if is_counted else 'started'}")

    def _describe(self, task: Task) -> str:
        started, first = self._origins[task.id]
        seconds, done = self.get_time() - started, task.completed - first
        parts = [] if task.total is None else [self._share(task)]
        if done > 0 and seconds > 0 and task.total != 1:
            speed = done / seconds
            parts.append(f"{self._amount(speed)}/s" if self._in_bytes or speed >= 100 else f"{speed:.3g}/s")
        if task.finished:
            parts.append(f"done in {duration(seconds)}")
        elif done > 0 and task.remaining is not None:
            parts.append(f"{duration(task.remaining * seconds / done)} left")
        else:
            parts.append(f"{duration(seconds)} so far")
        return f"{task.description}: {', '.join(parts)}"

    def _share(self, task: Task) -> str:
        return f"{self._amount(task.completed)}/{self._amount(task.total or 0)} ({int(task.percentage)}%)"

    def _amount(self, count: float) -> str:
        return decimal(round(count)) if self._in_bytes else f"{count:,.0f}"

    def _log(self, line: str) -> None:
        say(self, f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}")
