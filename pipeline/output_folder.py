"""Claims a folder for a build, without ever removing what a build did not write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..recipes.corpora.base import StoredSource
from ..recipes.errors import UserError
from ..recipes.schema import Recipe
from .dataset import DESCRIPTION
from .files import PARTIAL_SUFFIX

# Lists, one to a line, the files that an unfinished build may have written.
MARKER = ".noisemill-unfinished"
LOCK = ".noisemill-lock"
# What a file manager or a fresh file system puts in an empty folder.
IGNORED = frozenset({LOCK, ".DS_Store", "Thumbs.db", "lost+found"})


def check_output(out: Path, recipe: Recipe) -> None:
    for source in recipe.sources:
        if isinstance(source, StoredSource) and out.resolve().is_relative_to(source.path):
            raise UserError(f"{out} lies inside the source {source.name} ({source.path}). Choose another --out.")
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a new or empty folder.")
    names = set(os.listdir(out)) - IGNORED if out.exists() else set()
    if names and not names & {DESCRIPTION, MARKER}:
        raise UserError(f"{out} holds other files, such as {min(names)}. Give --out a new or empty folder.")


@contextmanager
def claim_output(out: Path, paths: Sequence[str]) -> Iterator[None]:
    """Holds `out` for a build that will write `paths`, after removing what an unfinished one wrote."""
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another build is writing to {out}. Wait for it, or choose another --out.") from None
    try:
        if (out / DESCRIPTION).exists():
            raise UserError(f"Another build has just finished in {out}. Run this one again to compare them.")
        marker = out / MARKER
        if marker.exists():
            _remove(out, marker.read_text(encoding="utf-8").splitlines())
        marker.write_text("\n".join(paths), encoding="utf-8")
        yield
        marker.unlink()
    finally:
        lock.release()
        if (out / DESCRIPTION).exists():
            (out / LOCK).unlink(missing_ok=True)


def _remove(out: Path, paths: Sequence[str]) -> None:
    files = [out / path for path in paths if (out / path).resolve().is_relative_to(out.resolve())]
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(out)}
    for file in files + [partial for folder in folders for partial in folder.glob(f".*{PARTIAL_SUFFIX}")]:
        file.unlink(missing_ok=True)
    for folder in sorted(folders - {out}, reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
