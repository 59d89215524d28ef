"""The tag in each enhanced file: it says that the file is ours, and which audio it was made from."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from ...common.files import Location, address_of, full_name, write_atomically
from ...manifests.audio.decoding import AudioReader, DecodeError

HEADER_BYTES = 4096
# In a folder of results: the weights that made each. It is not in the tags, so that a shared file names no path.
MAKERS = ".noisemill-enhanced.json"


class Tag(NamedTuple):
    """Two hashes of samples, which a lossless change of format keeps."""

    source: str
    result: str

    def __str__(self) -> str:
        return f"noisemill enhance: {self.source} to {self.result}"


class SampleHash:
    def __init__(self, sample_rate: int) -> None:
        self._sha256 = hashlib.sha256(str(sample_rate).encode())

    def passing(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Hashes (samples, channels) blocks on their way."""
        for block in blocks:
            self._sha256.update(np.ascontiguousarray(block, "<f4").data)
            yield block

    def __str__(self) -> str:
        return self._sha256.hexdigest()[:32]


def hash_blocks(blocks: Iterable[np.ndarray], sample_rate: int) -> str:
    for _ in (hashed := SampleHash(sample_rate)).passing(blocks):
        pass
    return str(hashed)


def hash_samples(path: Location) -> str | None:
    """None if the file cannot be decoded."""
    try:
        with AudioReader(address_of(path)) as reader:
            return hash_blocks(reader.blocks(), reader.sample_rate)
    except DecodeError:
        return None


def read_tag(path: Location) -> Tag | None:
    with path.open("rb", HEADER_BYTES) as file:
        match = re.search(str(Tag(*["([0-9a-f]{32})"] * 2)).encode(), file.read(HEADER_BYTES))
    return Tag(*(sha256.decode() for sha256 in match.groups())) if match else None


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
