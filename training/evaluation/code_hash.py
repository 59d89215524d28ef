"""Names the code that is running, so that nothing which other code computed is reused."""

import re
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path

from ...recipes.seeding import digest
from ..enhancer.workers import file_sha256

PACKAGE = Path(__file__).parents[2]
FOLDERS = ("recipes", "manifests", "pipeline", "training")


@cache
def code_hash() -> str:
    """Of all our source but the command line's, and of the version of each library that we ask for."""
    files = sorted(path for folder in FOLDERS for path in (PACKAGE / folder).rglob("[!.]*.py"))
    libraries = {}
    for name in {re.split(r"[^\w.-]", line)[0] for line in requires("noisemill") or ()}:
        with suppress(PackageNotFoundError):  # Of an extra.
            libraries[name] = version(name)
    return digest([(path.relative_to(PACKAGE).as_posix(), file_sha256(path)) for path in files], libraries)
