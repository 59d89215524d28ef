"""Changes another library's behaviour for a while, where it has no option for that."""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """It raises AttributeError if `owner` has no such name, so that a renamed one is never left as it was."""
    original, is_inherited = inspect.getattr_static(owner, name), name not in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Afterwards every variable is as it was, also those that were set meanwhile."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
