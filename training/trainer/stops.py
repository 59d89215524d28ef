"""Keeps the cause of a run's stop in its folder."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from torch import distributed

from ...common.error_log import ERROR_LOG, log_error, log_restart
from ...common.errors import Interrupted, UserError, is_disk_full, message_of
from ...common.files import Location
from ...common.locks import Check
from ..ranks import is_main
from .supervision import Stopped

LOST_PEER = re.compile(r"gloo.*(Connection (closed|reset) by peer|Broken pipe)")


@contextmanager
def logging_stops(run: Location, check_lock: Check) -> Iterator[None]:
    """On every rank, once the folder is known to be this job's."""
    if is_main():
        log_restart(run)
    try:
        yield
    except (Stopped, KeyboardInterrupt) as stop:
        if is_main():
            number = stop.signal_number if isinstance(stop, Stopped) else signal.SIGINT
            log_error(run, Interrupted(f"Stopped by {signal.Signals(number).name}."))
        raise
    except Exception as error:
        # Every rank has the same UserError or full disk. Any other error is this rank's alone.
        if is_main() if isinstance(error, UserError) or is_disk_full(error) else not is_lost_peer(error):
            with suppress(UserError, OSError):
                check_lock()  # The folder may be another job's by now.
                log_failure(run, error)
        raise
    if is_main():
        (run / ERROR_LOG).unlink(missing_ok=True)


def log_failure(run: Location, error: BaseException) -> None:
    if (pointer := log_error(run, error)) and pointer not in message_of(error):
        error.add_note(pointer)


def is_lost_peer(error: BaseException) -> bool:
    """What the other ranks meet when one has died, which would hide why it did. Gloo has no class for it."""
    return isinstance(error, distributed.DistNetworkError) or bool(LOST_PEER.search(str(error)))
