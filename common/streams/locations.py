"""Paths and URLs as text. Either may pass through an archive, as `noises.tar.gz/train` does."""

import os
import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from braceexpand import braceexpand

from ..errors import UserError
from .archives import PARQUET, TAR, ZIP
from .objects import is_url, refuse_credentials

CONTAINER = re.compile(f"(?:{'|'.join(kind.pattern.removesuffix('$') for kind in (TAR, ZIP, PARQUET))})(?=/|$)", re.I)
# As `split`, 7-Zip and WinZip name them.
PIECE = re.compile(r"\.(?:tar|tgz|gz|bz2|xz|zst|zip)[._-](?:part[\w-]+|\d+|a[a-z])$|\.z\d\d$", re.IGNORECASE)
WILDCARD = re.compile(r"[*?\[]")
MOST_BRACE_NAMES = 1_000_000


def is_archive(name: str) -> bool:
    return bool(TAR.search(name) or ZIP.search(name))


def is_pattern(path: str) -> bool:
    return bool(WILDCARD.search(path) or "{" in path) and not os.path.exists(path)


def is_loose(location: str) -> bool:
    """Whether it is on this machine, and neither an archive nor in one."""
    return not is_url(location) and not any(is_archive(name) and os.path.isfile(name) for name in containers(location))


def containers(location: str) -> Iterator[str]:
    """Its beginnings that are named like an archive or a Parquet file. A folder may have such a name too."""
    return (location[: match.end()] for match in CONTAINER.finditer(location))


def joined(folder: str, path: str) -> str:
    """Where a user's `path` leads from `folder`. Either may be a URL."""
    refuse_credentials(path)
    if is_url(path):
        return os.path.normpath(path[len("file://") :]) if path.startswith("file:///") else path.rstrip("/")
    if (path := os.path.expanduser(path)).startswith("/") or not is_url(folder):
        return os.path.normpath(os.path.join(folder, path))
    scheme, _, rest = folder.partition("://")
    refuse_credentials(url := f"{scheme}://{posixpath.normpath(f'{rest}/{path}')}")
    return url


def resolved(folder: str, path: str) -> str:
    """As `joined`, and through links. A link to an archive keeps its name, which tells the archive's kind."""
    if is_url(location := joined(folder, path)):
        return location
    archive = next(filter(os.path.isfile, containers(location)), None)
    if archive and not CONTAINER.search(os.path.basename(os.path.realpath(archive))):
        parent = os.path.dirname(archive)
        return os.path.join(os.path.realpath(parent), os.path.relpath(location, parent or "."))
    # `link/..` is the folder above the link's target.
    return os.path.realpath(location if is_url(path) else os.path.join(folder, os.path.expanduser(path)))


def expand_braces(pattern: str) -> list[str]:
    try:
        names = list(islice(braceexpand(pattern, escape=False), MOST_BRACE_NAMES + 1))
    except ValueError:
        raise UserError(f"{pattern} has a brace without its partner. Write a range as {{000..099}}.") from None
    if len(names) > MOST_BRACE_NAMES:
        raise UserError(f"{pattern} stands for more than {MOST_BRACE_NAMES:,} names, which is the limit.")
    return names


def refuse_piece(location: str) -> None:
    if PIECE.search(location):
        raise UserError(
            f"{location} is one piece of an archive, which cannot be read in pieces. "
            "Join them into one file (with `cat`, or `zip -s 0` for .z01), or unpack them."
        )
