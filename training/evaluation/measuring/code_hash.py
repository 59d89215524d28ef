"""Names the code that is running, so that nothing which other code computed is reused."""

import re
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from pathlib import Path

from ....common.errors import UserError
from ....common.file_hashes import file_sha256
from ....common.seeding import digest
from ....pipeline.encoders.source_code import code_hash, outside_classes

PACKAGE = Path(__file__).parents[3]
FOLDERS = ("common", "recipes", "manifests", "pipeline", "training")


@cache
def noisemill_hash() -> str:
    """Of all our source but the command line's, and of the version of each library that we ask for."""
    files = sorted(path for folder in FOLDERS for path in (PACKAGE / folder).rglob("[!.]*.py"))
    sources = [(path.relative_to(PACKAGE).as_posix(), file_sha256(path)) for path in files]
    return digest(sources, _library_versions("noisemill"))


@cache
def class_hash(kind: type) -> str:
    """The same for an outside class: its source, and the versions of its package and of what that asks for."""
    hashes = []
    for base in outside_classes(kind):
        installed = sorted(set(packages_distributions().get(base.__module__.partition(".")[0], ())))
        hashes.append([code_hash(base), [[version(name), _library_versions(name)] for name in installed]])
    return digest(hashes)


def require_same_code(kind: type, expected_hash: str) -> None:
    """On a worker, whose results would be kept under the caller's hash."""
    if class_hash(kind) != expected_hash:
        raise UserError(
            f"The code of {kind.__module__}:{kind.__name__} has changed since it was imported, or differs between "
            "nodes. Give them all the same, and start Python again."
        )


def _library_versions(distribution: str) -> list[tuple[str, str]]:
    libraries = []
    for name in sorted({re.split(r"[^\w.-]", line)[0] for line in requires(distribution) or ()}):
        with suppress(PackageNotFoundError):  # Of an extra.
            libraries.append((name, version(name)))
    return libraries
