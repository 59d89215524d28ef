"""Works ahead of a loop, in threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], threads: int, most_ahead: int, wait: bool = False
) -> Iterator[R]:
    """Results and errors in their turn. With `wait`, a loop that is left early waits for the calls that have begun.

    Before Python 3.14, a pool's own `map` submits every item at once, which would hold an epoch in memory.
    """
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "prefetch")
    ahead: deque[Future[R]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > most_ahead:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=wait, cancel_futures=True)
