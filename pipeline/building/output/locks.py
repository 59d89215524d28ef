"""Lets one build at a time write to a folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....common.files import PARTIAL_SUFFIX, Location
from ....common.locks import Check, is_locked
from ....common.out_folders import FolderKind
from ...dataset.folder import DESCRIPTION

LOCK = ".noisemill-lock"
UNFINISHED = ".noisemill-unfinished"  # It holds the fingerprints of what is being built.
PARTIAL = re.compile(rf"(.*/)?\.[0-9a-f]{{32}}{re.escape(PARTIAL_SUFFIX)}")
BUILD_FOLDER = FolderKind("build", LOCK, UNFINISHED, also_known_by=(DESCRIPTION,), leftovers=PARTIAL.pattern)


@contextmanager
def lock_folder(folder: Location) -> Iterator[Check]:
    with BUILD_FOLDER.locked(folder) as check:
        try:
            yield check
        finally:
            if isinstance(folder, Path) and (folder / DESCRIPTION).exists():
                (folder / LOCK).unlink(missing_ok=True)


def is_held(folder: Location) -> bool | None:
    """Whether a build is alive there. None where the file system cannot tell."""
    return is_locked(folder / LOCK)
