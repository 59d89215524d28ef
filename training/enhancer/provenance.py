"""The tag in each enhanced file: it says that the file is ours, and which audio it was made from."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...common.files import Location, address_of
from ...manifests.audio.decoding import AudioReader, DecodeError

HEADER_BYTES = 4096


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
