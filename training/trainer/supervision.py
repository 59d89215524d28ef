"""What passes between a run and whoever started it: progress one way, a request to stop the other."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.progress import Progress, TaskID


class Stopped(SystemExit):
    """A signal stopped the run, and it saved first. The exit status is the one that shells give for that signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


class Supervisor(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, step: int, total_steps: int, loss: float | None) -> None: ...

    def stop_signal(self) -> int:
        """The number of the signal that asks the run to stop, or 0."""


class Terminal:
    def __init__(self, progress: Progress, label: str = "Training") -> None:
        self._progress, self._label, self._signal = progress, label, 0
        self._bar: TaskID | None = None

    def say(self, text: str) -> None:
        self._progress.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, step: int, total_steps: int, loss: float | None) -> None:
        if self._bar is None:
            self._bar = self._progress.add_task(self._label, total=total_steps, completed=step)
        description = self._label if loss is None else f"{self._label}, loss {loss:.3f}"
        self._progress.update(self._bar, completed=step, description=description)

    def hide(self) -> None:
        if self._bar is not None:
            self._progress.remove_task(self._bar)

    def stop_signal(self) -> int:
        return self._signal

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """SIGTERM and Ctrl-C ask the run to stop. Another Ctrl-C does not wait for it."""

        def note(number: int, _frame: object) -> None:
            if self._signal and number == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
