"""What a build that stops says and logs: the cause, the work that is kept, and whether it can go on."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ....common.error_log import log_error, log_restart
from ....common.errors import Interrupted, Resumable, UserError, WorkerError, is_disk_full, message_of
from ....common.files import Location
from ....common.full_disks import name_full_disk
from ....common.wording import counted
from .completion import count_finished_shards
from .output_folder import Output


class _StoppedBuild(Interrupted):
    """It counts the shards when it is shown, since a worker may finish one more before Ray has ended it."""

    def __str__(self) -> str:
        return f"Stopped.\n{_kept(self.args[0])}The same command continues the build."


@contextmanager
def explain_stops(output: Output, out: Location) -> Iterator[None]:
    """`out` is the folder as the user gave it."""
    try:
        log_restart(out)
        yield
    except KeyboardInterrupt as interrupt:
        (stop := Interrupted("Stopped.")).__cause__ = interrupt
        _log(output, out, stop)
        raise _StoppedBuild(out) from None
    except (UserError, WorkerError, OSError) as error:
        cause, outlook = message_of(error), ""
        if isinstance(error, Resumable):
            outlook = "The same command continues the build."
        elif isinstance(error, OSError) and is_disk_full(error):
            cause, outlook = name_full_disk(error, out), "Free some space, and the same command continues the build."
        lines = cause, f"{_kept(out)}{outlook}".strip(), _log(output, out, error)
        raise UserError("\n".join(filter(None, lines))) from error
    except Exception as error:  # A fault of ours, which shows its traceback.
        _log(output, out, error)
        raise


def _kept(out: Location) -> str:
    with suppress(OSError):  # A store that is out of reach may be the very cause.
        if count := count_finished_shards(out):
            return f"{counted(count, 'finished shard is', 'finished shards are')} kept in {out}. "
    return ""


def _log(output: Output, out: Location, error: BaseException) -> str:
    with suppress(UserError, OSError):
        output.check_lock()  # The folder may be another build's by now.
        return log_error(out, error)
    return ""
