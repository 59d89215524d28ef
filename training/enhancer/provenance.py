"""Whether a file is as `enhance` left it, and where the weights that made it lay."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from ...common.files import Location, address_of, full_name, write_atomically
from ...manifests.audio.enhancement_tags import HEADER_BYTES, Tag, find_tag, hash_file

# In a folder of results: the weights that made each. It is not in the tags, so that a shared file names no path.
MAKERS = ".noisemill-enhanced.json"


def hash_samples(path: Location) -> str | None:
    return hash_file(address_of(path))


def read_tag(path: Location) -> Tag | None:
    with path.open("rb", HEADER_BYTES) as file:
        return find_tag(file)


def is_own_result(path: Location) -> bool:
    """An editor may keep the tag, so the samples must be those that were written, too."""
    tag = read_tag(path) if path.is_file() and not path.is_symlink() else None
    return tag is not None and tag.result == hash_samples(path)


class Maker(NamedTuple):
    weights: Path
    record: str | None  # The checksum of its run's record of training, which tells a run that has taken its place.


def record_maker(folder: Location, outputs: Iterable[Location], weights: Location, record: str | None) -> None:
    """Only on a disk, since no URL is opened on a folder's word."""
    if not (isinstance(folder, Path) and isinstance(weights, Path)):
        return
    if results := {tag.result: [full_name(weights), record] for output in outputs if (tag := read_tag(output))}:
        content = json.dumps(_read_makers(folder) | results, sort_keys=True)
        with write_atomically(folder / MAKERS) as file:
            file.write(content.encode())


def makers_of(folder: Location, files: Iterable[Location]) -> list[Maker | None]:
    """Each once, and None if any file's is not known."""
    around = (folder, *folder.absolute().parents) if isinstance(folder, Path) else ()
    known = next(filter(None, map(_read_makers, around)), {})
    entries = (known.get(tag.result) if known and (tag := read_tag(file)) else None for file in files)
    return list(dict.fromkeys(entry and Maker(Path(entry[0]), entry[1]) for entry in entries))


def _read_makers(folder: Location) -> dict[str, tuple[str, str | None]]:
    """A record that is missing or damaged only leaves the results unchecked, which `evaluate` says."""
    with suppress(OSError, ValueError):
        return TypeAdapter(dict[str, tuple[str, str | None]]).validate_json((folder / MAKERS).read_bytes())
    return {}
