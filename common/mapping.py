"""Work on many items, by code that does not know where it runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
on_step: ContextVar[Callable[[str, object], None]] = ContextVar("on_step")


class Mapper(Protocol):
    """Applies a function to items, wherever it likes, and returns the results in order.

    With `total`, the items are batches, which may be made as they are taken. Each gives a list, and `total` is the sum
    of those lists' lengths.
    """

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], label: str, total: int | None = None
    ) -> list[Result]: ...


def map_here(
    function: Callable[[Item], Result], items: Iterable[Item], label: str, total: int | None = None
) -> list[Result]:
    return list(map(function, items))


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, most_ahead: int, wait: bool = False
) -> Iterator[Result]:
    """Results and errors in their turn. With `wait`, a loop that is left early waits for the calls that have begun.

    Before Python 3.14, a pool's own `map` submits every item at once, which would hold an epoch in memory.
    """
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "prefetch")
    ahead: deque[Future[Result]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > most_ahead:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=wait, cancel_futures=True)


def working_on(stage: str, subject: object) -> None:
    """Lets a worker's error, or its death, name `subject`: a text, or anything that holds files."""
    if record := on_step.get(None):
        record(stage, subject)
