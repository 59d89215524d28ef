"""What a command says when a disk is full: which one, and what is kept."""

import inspect
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from .errors import UserError, is_disk_full
from .files import Location
from .out_folders import nearest_existing

P = ParamSpec("P")
T = TypeVar("T")


def name_full_disk(error: OSError, out: str | Location | None) -> str:
    """An error that names no file is from the command's `out`, or from the temporary folder."""
    places = [error.filename] if isinstance(error.filename, str | Path) else [tempfile.gettempdir(), out]
    local = (Path(str(place)) for place in places if place and "://" not in str(place))
    disks = {nearest_existing(path.absolute()).stat().st_dev: path for path in local}.values()
    # A quota does not show, and the command may have tidied up since.
    full = [path for path in disks if not shutil.disk_usage(nearest_existing(path.absolute())).free] or disks
    return f"The disk of {' or of '.join(map(str, full))} is full."


@contextmanager
def explain_full_disk(out: str | Location | None, kept: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        sentences = name_full_disk(error, out), kept(), "Free some space, and run the same command again."
        raise UserError(" ".join(filter(None, sentences))) from error


def explains_full_disk(kept: str = "", out: str = "out") -> Callable[[Callable[P, T]], Callable[P, T]]:
    """For a command's function, whose parameter `out` says where it writes."""

    def decorate(command: Callable[P, T]) -> Callable[P, T]:
        @wraps(command)
        def explaining(*arguments: P.args, **options: P.kwargs) -> T:
            (given := inspect.signature(command).bind(*arguments, **options)).apply_defaults()
            with explain_full_disk(given.arguments.get(out), lambda: kept):
                return command(*arguments, **options)

        return explaining

    return decorate
