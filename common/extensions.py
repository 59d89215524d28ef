"""Finds a class by name: one of ours by its short name, or anyone's as `module:Class`.

Importing runs code, so a name must come from the caller (a recipe, a config or an argument), and never from a dataset's
or a run's own files. For those, `find_trusted` is the way in.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from inspect import isabstract
from typing import Any

from .errors import UserError

OUTSIDE_NAME = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*:[A-Za-z_]\w*"


def is_outside(name: str) -> bool:
    return re.fullmatch(OUTSIDE_NAME, name) is not None


def class_names(settings: Any) -> Iterator[str]:
    """Every key and value, at any depth, that has the form `module:Class`."""
    if isinstance(settings, dict | list):
        for child in [*settings, *settings.values()] if isinstance(settings, dict) else settings:
            yield from class_names(child)
    elif isinstance(settings, str) and is_outside(settings):
        yield settings


@dataclass(frozen=True)
class Registry:
    """One kind of class. Nothing is imported until a class is asked for."""

    noun: str
    base: str  # As `module:Class`.
    ours: Mapping[str, str]  # Each as `module:Class`, by its short name.

    def check(self, name: str) -> str:
        """For a schema's validator. It imports nothing."""
        if name not in self.ours and not is_outside(name):
            raise ValueError(f"should be one of {', '.join(self.ours)}, or your own as module:Class, not {name!r}.")
        return name

    def find(self, name: str) -> Any:
        if name in self.ours:
            return _import(self.ours[name])
        try:
            imported = _import(self.check(name))
        except Exception as error:  # Someone else's module can fail in any way.
            cause = f"{type(error).__name__}: {error}" if is_outside(name) else f"it {error}"
            fix = " Install its package wherever noisemill runs." * isinstance(error, ImportError)
            raise UserError(f"Cannot load the {self.noun} {name}: {cause.rstrip('.')}.{fix}") from error
        if not (isinstance(imported, type) and issubclass(imported, _import(self.base))):
            raise UserError(f"The {self.noun} {name} must be a subclass of {self.base.replace(':', '.')}.")
        if isabstract(imported):
            lacking = ", ".join(sorted(vars(imported)["__abstractmethods__"]))
            raise UserError(f"The {self.noun} {name} must define {lacking}.")
        return imported

    def find_trusted(self, name: str, named_again: Collection[str], how: str) -> Any:
        """For a name that a file holds. `how` says how the caller names a class again."""
        if name not in self.ours and name not in named_again:
            raise UserError(
                f"This needs the {self.noun} {name}, and importing it runs its code. If you trust it, {how}."
            )
        return self.find(name)


def _import(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)
