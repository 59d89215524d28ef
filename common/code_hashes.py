"""Hashes of the code that is running, ours and other people's, so that nothing which other code computed is reused."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from importlib.util import resolve_name
from pathlib import Path

from .errors import UserError
from .file_hashes import read_sha256
from .seeding import digest

OUR_PACKAGE = __name__.partition(".")[0]
PACKAGE = Path(__file__).parents[1]
MIXING_FOLDERS = ("common", "recipes", "manifests", "pipeline")
FOLDERS = (*MIXING_FOLDERS, "training")
LIBRARY_FOLDERS = ("site-packages", "dist-packages")
LIBRARIES = (
    "noisemill", "audiomentations", "av", "funasr", "lhotse", "numpy", "pyarrow", "pyroomacoustics",
    "ray", "scipy", "soundfile", "soxr", "torch", "transformers", "webdataset",
)  # fmt: skip


@cache
def mixing_version() -> str:
    """Of what shapes a sample beside its plan. After a change, audio is made again and not taken to be the same."""
    return digest(_source_hash(MIXING_FOLDERS), library_versions())


@cache
def noisemill_hash() -> str:
    """Of all our source but the command line's, and of the version of each library that we ask for."""
    return digest(_source_hash(FOLDERS), _requirements("noisemill"))


def library_versions() -> dict[str, str]:
    """As dataset.json records them."""
    import av
    import soundfile

    return _versions(LIBRARIES) | {"ffmpeg": av.ffmpeg_version_info, "libsndfile": soundfile.__libsndfile_version__}


def _source_hash(folders: Sequence[str]) -> str:
    # An editor's lock, such as `.#plan.py`, is a link that leads nowhere.
    files = sorted(path for folder in folders for path in (PACKAGE / folder).rglob("[!.]*.py"))
    return digest([(path.relative_to(PACKAGE).as_posix(), read_sha256(path)) for path in files])


def _requirements(distribution: str) -> dict[str, str]:
    return _versions([re.split(r"[^\w.-]", line)[0] for line in requires(distribution) or ()])


def _versions(libraries: Sequence[str]) -> dict[str, str]:
    versions = {}
    for name in libraries:
        with suppress(PackageNotFoundError):  # One that is missing stops only the work that needs it.
            versions[name] = version(name)
    return versions


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == OUR_PACKAGE


def outside_classes(cls: type) -> list[type]:
    """It and its bases, where they are someone else's and extend one of ours."""
    others = (ancestor for ancestor in cls.__mro__ if not is_ours(ancestor.__module__))
    return [ancestor for ancestor in others if any(is_ours(base.__module__) for base in ancestor.__mro__)]


@cache
def class_hash(kind: type) -> str:
    """Of an outside class's source, and of the versions of its package and of what that asks for."""
    hashes = []
    for base in outside_classes(kind):
        installed = sorted(set(packages_distributions().get(base.__module__.partition(".")[0], ())))
        hashes.append([code_hash(base), [[version(name), _requirements(name)] for name in installed]])
    return digest(hashes)


def require_same_code(kind: type, expected_hash: str) -> None:
    """On a worker, whose results would be kept under the caller's hash."""
    if class_hash(kind) != expected_hash:
        raise UserError(
            f"The code of {kind.__module__}:{kind.__name__} has changed since it was imported, or differs between "
            "nodes. Give them all the same, and start Python again."
        )


def code_hash(cls: type) -> str:
    """Of its module and of those that this imports, from its package or from beside it. Comments do not count.

    Datasets and runs store it within an outside encoder's fingerprint, so its value must never change.
    """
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
