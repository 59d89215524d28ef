"""BLAS's threads gain nothing on audio. They spin against a training step, and their number can change a sum."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _callers = threading.Lock(), ExitStack(), set[object]()
_controller = cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last caller has left."""
    with _lock:
        if not _callers:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _callers.add(caller := object())
    try:
        yield
    finally:
        with _lock:
            _callers.remove(caller)
            if not _callers:
                _limit.close()
