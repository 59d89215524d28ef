"""Progress bars, on standard error."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn


def progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        refresh_per_second=4,
    )


def say(progress: Progress, text: str) -> None:
    """A line above the bars, even where they are turned off."""
    console = Console(stderr=True) if progress.disable else progress.console
    console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
