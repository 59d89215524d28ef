"""Lets threads do work that holds the GIL: each hands its call to a process, and waits for the result.

multiprocessing's pools do not fit inside a training job. A fork can hang beside a process group, `spawn` runs the
user's script again, a DataLoader's worker may have no children, and their workers outlive a parent that is killed.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from ....common.errors import UserError
from ....common.limits import keep_freed_memory

T = TypeVar("T")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class HelperProcesses:
    """As many as there have been calls at one time. They end with this object, or with its process."""

    def __init__(self) -> None:
        self._idle: list[_Helper] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Give the same function every time: it is sent to each process only once."""
        try:
            helper, first = self._idle.pop(), []
        except IndexError:
            helper, first = _Helper(), [function]
        result = helper.ask(*first, arguments)
        self._idle.append(helper)
        if isinstance(result, Exception):
            raise result
        return result


class _Helper:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,
            )
        self._socket.settimeout(None)
        weakref.finalize(self, _end, self._socket, self._process, os.getpid())

    def ask(self, *messages: object) -> Any:
        try:
            self._socket.sendall(b"".join(map(pickle.dumps, messages)))
            with self._socket.makefile("rb") as answer:
                return pickle.load(answer)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise UserError(
                f"A worker of the loader has ended, with status {self._process.wait()}. If memory ran out, use fewer."
            ) from None


def _end(connection: socket.socket, process: subprocess.Popen[bytes], parent: int) -> None:
    connection.close()
    if os.getpid() == parent:  # A fork leaves its parent's helpers alone.
        process.kill()
        process.wait()


def _serve() -> None:
    # A job that is told to stop may finish its step first.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    keep_freed_memory()
    connection = socket.socket(fileno=sys.stdin.fileno())
    with suppress(EOFError, ConnectionError), connection.makefile("rwb") as parent:
        function = pickle.load(parent)
        while True:
            arguments = pickle.load(parent)
            try:
                result = function(*arguments)
            except Exception as error:
                result = error
            pickle.dump(result, parent, pickle.HIGHEST_PROTOCOL)  # Which writes arrays without copying them.
            parent.flush()


if __name__ == "__main__":
    _serve()
