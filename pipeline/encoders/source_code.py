"""A hash of the code behind someone else's class, so that nothing which it computed outlives an edit."""

import ast
import inspect
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from ...common.seeding import digest

OUR_PACKAGE = __name__.partition(".")[0]
LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == OUR_PACKAGE


def outside_classes(cls: type) -> list[type]:
    """It and its bases, where they are someone else's and extend one of ours."""
    others = (ancestor for ancestor in cls.__mro__ if not is_ours(ancestor.__module__))
    return [ancestor for ancestor in others if any(is_ours(base.__module__) for base in ancestor.__mro__)]


def code_hash(cls: type) -> str:
    """Of its module and of those that this imports, from its package or from beside it. Comments do not count."""
    package, path = cls.__module__.partition(".")[0], Path(inspect.getfile(cls))
    root = path.parents[cls.__module__.count(".") + hasattr(sys.modules[cls.__module__], "__path__")]
    sources: dict[str, str] = {}
    waiting = [(cls.__module__, path)]
    while waiting:
        module, path = waiting.pop()
        if module in sources:
            continue
        sources[module] = ast.unparse(tree := ast.parse(path.read_bytes()))
        for name in _imports(tree, module if path.stem == "__init__" else module.rpartition(".")[0]):
            if not is_ours(name) and (name.partition(".")[0] == package or root.name not in LIBRARY_FOLDERS):
                stem = root.joinpath(*name.split("."))
                waiting += [
                    (name, candidate)
                    for candidate in (stem.with_suffix(".py"), stem / "__init__.py")
                    if candidate.is_file()
                ]
    return digest(sources)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Whatever may be a module, wherever in the file it is imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            yield (module := resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{module}.{alias.name}" for alias in node.names)
