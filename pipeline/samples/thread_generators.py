"""Gives audiomentations generators of the caller's own.

It draws from `random` and `np.random`. Seeding those, even under a lock, would mix its draws with those of any other
thread that uses them. So in its modules the two names lead to the calling thread's generators, while it has any.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

_PYTHON: ContextVar[Any] = ContextVar("python_generator", default=random)
_NUMPY: ContextVar[Any] = ContextVar("numpy_generator", default=np.random)


class _StandIn:
    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        return self._find(name)


@cache
def _redirect() -> None:
    import audiomentations  # It takes seconds to import, and most recipes never need it.

    python = _StandIn(lambda name: getattr(_PYTHON.get(), name))
    numpy = _StandIn(lambda name: _NUMPY.get() if name == "random" else getattr(np, name))
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{audiomentations.__name__}."):
            names = vars(module)
            names.update({key: stand_in for key, stand_in in (("random", python), ("np", numpy)) if key in names})


@contextmanager
def thread_generators(seed: int) -> Iterator[None]:
    """audiomentations draws as it would after `random.seed(seed)` and `np.random.seed(seed)`."""
    _redirect()
    python, numpy = _PYTHON.set(random.Random(seed)), _NUMPY.set(np.random.RandomState(seed))
    try:
        yield
    finally:
        _PYTHON.reset(python)
        _NUMPY.reset(numpy)
