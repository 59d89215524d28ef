"""Work on many items, by code that does not know where it runs."""

from collections.abc import Callable, Iterable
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


def working_on(stage: str, subject: object) -> None:
    """Lets a worker's error, or its death, name `subject`: a text, or anything that holds files."""
    if record := on_step.get(None):
        record(stage, subject)
