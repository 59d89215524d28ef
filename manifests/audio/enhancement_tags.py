"""The tag in each file that `enhance` writes: the audio that it was made from, and the weights that made it."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from .decoding import AudioFile, AudioReader, DecodeError

HEADER_BYTES = 4096
PATTERN = re.compile(rb"noisemill enhance: ([0-9a-f]{32}) to ([0-9a-f]{32})(?: by ([0-9a-f]+))?")
UNKNOWN = "unknown"


class Tag(NamedTuple):
    """Two hashes of samples, which a lossless change of format keeps, and the id of the weights."""

    source: str
    result: str
    weights_id: str = UNKNOWN

    def __str__(self) -> str:
        return f"noisemill enhance: {self.source} to {self.result} by {self.weights_id}"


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


def hash_file(file: AudioFile) -> str | None:
    """Of its samples. None if it cannot be decoded."""
    try:
        with AudioReader(file) as reader:
            return hash_blocks(reader.blocks(), reader.sample_rate)
    except DecodeError:
        return None


def find_tag(file: IO[bytes]) -> Tag | None:
    """`file` stands at its start."""
    match = PATTERN.search(file.read(HEADER_BYTES))
    return Tag(*(part.decode() for part in match.groups() if part)) if match else None


def enhanced_by(file: IO[bytes]) -> str | None:
    """An editor may keep the tag over other audio, so the samples must be those that were written, too."""
    file.seek(0)
    return tag.weights_id if (tag := find_tag(file)) and tag.result == hash_file(file) else None
