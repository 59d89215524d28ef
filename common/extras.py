"""Packages that only an extra installs."""

from importlib import import_module
from types import ModuleType

from .errors import UserError


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise missing(error.name or module, extra) from None


def missing(module: str, extra: str) -> UserError:
    return UserError(f'{module} is not installed. In noisemill\'s checkout, run: pip install ".[{extra}]"')
