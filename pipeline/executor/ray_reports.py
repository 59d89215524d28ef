"""Ray prints a page for each worker that it loses. The user gets a line, and the error log gets the page."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...common.patching import replaced

OUT_OF_MEMORY = ("running low on memory", "killed due to memory pressure")
# By a phrase of Ray's. The first that is found decides.
SUMMARIES = {
    "so the task will be retried": "",  # Of each task, after the report on its worker.
    **dict.fromkeys(OUT_OF_MEMORY, "A machine is out of memory, so Ray killed a worker. Fewer --workers need less."),
    "A worker died or was killed": "A worker was killed, or crashed.",
}

recent_reports: deque[str] = deque(maxlen=6)


@contextmanager
def short_reports() -> Iterator[None]:
    from ray._private import worker

    def show(report: dict[str, Any], print_whole: Any = worker.print_to_stdstream, **options: Any) -> None:
        text = "\n".join(report["lines"])
        summary = next((summary for phrase, summary in SUMMARIES.items() if phrase in text), None)
        if summary is None:
            print_whole(report, **options)
        elif summary:
            recent_reports.append(text)
            print(summary, file=sys.stderr)

    recent_reports.clear()
    with replaced(worker, "print_to_stdstream", show):
        yield
