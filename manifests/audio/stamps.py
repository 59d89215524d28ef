"""Tells whether a file is still the one that was scanned, without reading it each time."""

import hashlib
import os
import stat
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...common.file_hashes import read_sha256


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    sha256: str


def is_url(location: str) -> bool:
    """Simulated rooms lie in their dataset, which may be remote. Every other location is an absolute path."""
    return not location.startswith("/") and "://" in location


def read_url(location: str) -> bytes:
    import fsspec

    file_system, path = fsspec.url_to_fs(location)
    return file_system.cat_file(path)


def take_stamp(location: str) -> Stamp:
    if is_url(location):
        data = read_url(location)
        return Stamp(len(data), 0, hashlib.sha256(data).hexdigest())
    status = os.stat(location)
    if not stat.S_ISREG(status.st_mode):  # A pipe would block.
        raise OSError(f"{location} is not a file")
    return Stamp(status.st_size, status.st_mtime_ns, _hash(location, status.st_mtime_ns, status.st_ctime_ns))


def is_unchanged(location: str, stamp: Stamp) -> bool:
    """Another time alone is no change: each node of a cluster may have its own copy."""
    if is_url(location):
        return True
    status = os.stat(location)
    return (status.st_size, status.st_mtime_ns) == stamp[:2] or take_stamp(location).sha256 == stamp.sha256


@lru_cache(maxsize=4096)  # A manifest can name a thousand parts of one long file.
def _hash(location: str, *_times: int) -> str:
    return read_sha256(Path(location))
