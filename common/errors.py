"""The exceptions that users are meant to read."""

import errno


class UserError(Exception):
    """A mistake that the user can fix. The message names the file or key, the cause and the fix."""


class Resumable(UserError):
    """A stop that needs no fix: the same command gets past it."""


class Interrupted(Resumable):
    """Ctrl-C. The message says what was kept."""


class WorkerError(Exception):
    """Stands for an exception that nobody foresaw in a worker, since not every kind can be sent to the driver."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def message_of(error: BaseException) -> str:
    """With its notes, which say what was being done. One that was not written for users also gives its kind."""
    is_for_users = isinstance(error, UserError | WorkerError | OSError)
    headline = str(error) if is_for_users else f"{type(error).__name__}: {error}"
    return "\n".join([headline, *getattr(error, "__notes__", ())])
