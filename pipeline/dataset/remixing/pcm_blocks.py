"""Audio of which any stretch can be read and checked by itself, with nothing to decode.

Each block has a scale of its own, a power of two. So 16-bit audio is stored exactly, and the tail of an RIR, or a
murmur beside a bang, is stored as finely as a loud stretch is. FLAC would take as long to decode as the mixing does.

A .pcm file holds clips end to end. A clip is a run of `BLOCK`s, the last padded with zeros, and a block's audio is its
`pcm` times its `scale`.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ....common.files import Location
from ....manifests.audio.track import Samples, pieces
from ...samples.mixing import FULL_SCALE
from ..storage.spans import Damaged, SampleSpan

BLOCK_SAMPLES = 2044  # A block then fills one page of memory.
BLOCK = np.dtype([("scale", "<f4"), ("pcm", "<i2", BLOCK_SAMPLES), ("check", "<u4")])
CHECK_BYTES = BLOCK["check"].itemsize
SMALLEST_PEAK = 2.0**-100
HASH_DIGITS = 16
MOST_SAMPLES_HELD = 1 << 22  # Longer audio is gone through three times instead.


def count_blocks(num_samples: int) -> int:
    return -(-num_samples // BLOCK_SAMPLES)


def write_blocks(audio: Samples, write: Callable[[bytes], object], has_one_scale: bool = False) -> str:
    """Returns the hash of their audio. With one scale, any stretch of it can be stored again without a change."""

    def in_rows() -> Iterator[np.ndarray]:
        for piece in pieces(audio, 128 * BLOCK_SAMPLES):
            yield np.pad(piece, (0, -len(piece) % BLOCK_SAMPLES)).reshape(-1, BLOCK_SAMPLES)

    def in_blocks() -> Iterator[np.ndarray]:
        first = 0
        for rows in held_rows or in_rows():
            blocks = np.empty(len(rows), BLOCK)
            blocks["scale"] = scales[first : (first := first + len(rows))]
            blocks["pcm"] = np.rint(rows / blocks["scale"][:, None])
            yield blocks

    held_rows = list(in_rows()) if len(audio) <= MOST_SAMPLES_HELD else None
    scales = np.concatenate([_scales(rows) for rows in held_rows or in_rows()])
    if has_one_scale:
        scales[:] = scales.max()
    held_blocks = held_rows and list(in_blocks())
    name, number = hash_blocks(scales, held_blocks or in_blocks()), count()
    for blocks in held_blocks or in_blocks():
        contents = blocks.view(np.uint8).reshape(len(blocks), -1)[:, :-CHECK_BYTES]
        # A CRC that runs on through its own value, XORed with a mark, ends as the CRC of that mark. So one pass checks
        # any run of blocks, from the mark before it to its last, and blocks of another clip or place do not pass.
        blocks["check"] = [
            zlib.crc32(content.data, _crc_of(mark_before(name, place))) ^ mark_before(name, place + 1)
            for content, place in zip(contents, number, strict=False)
        ]
        write(blocks.tobytes())
    return name


def _scales(rows: np.ndarray) -> np.ndarray:
    highest = rows.max(axis=1).astype(np.float64) * FULL_SCALE / (FULL_SCALE - 1)
    peaks = np.maximum(highest, -rows.min(axis=1)).clip(min=SMALLEST_PEAK)
    return (2 ** np.ceil(np.log2(peaks)) / FULL_SCALE).astype(BLOCK["scale"])


def decode_blocks(data: bytes) -> np.ndarray:
    blocks = np.frombuffer(data, BLOCK)
    audio = blocks["pcm"].astype(np.float32)
    audio *= blocks["scale"][:, None]
    return audio.ravel()


def hash_blocks(scales: np.ndarray, runs: Iterable[np.ndarray]) -> str:
    sha256 = hashlib.sha256(scales.tobytes())
    for blocks in runs:
        sha256.update(blocks["pcm"].tobytes())
    return sha256.hexdigest()[:HASH_DIGITS]


def mark_before(audio_hash: str, block: int) -> int:
    return int(audio_hash[:7], 16) + block


def _crc_of(mark: int) -> int:
    return zlib.crc32(mark.to_bytes(CHECK_BYTES, "little"))


class BlockSpan(SampleSpan):
    """Blocks of one clip, to be fetched as a sample is. `key` is the clip's name, and `crc32` the mark before them."""

    def is_sound(self, data: bytes) -> bool:
        assert self.crc32 is not None
        last_mark = self.crc32 + self.size // BLOCK.itemsize
        return len(data) == self.size and zlib.crc32(data, _crc_of(self.crc32)) == _crc_of(last_mark)

    def damage(self, cause: object) -> Damaged:
        return Damaged(f"{self.shard} is damaged in the audio of {self.key} ({cause}). Restore it.")


class StoredAudio(NamedTuple):
    """A run of blocks. Its first sample is at `start` in the source's file."""

    name: str
    file: Location
    first_block: int
    start: int
    audio_hash: str

    def read(self, start: int, num_samples: int) -> np.ndarray:
        first, skip = divmod(start - self.start, BLOCK_SAMPLES)
        num_blocks, mark = count_blocks(skip + num_samples), mark_before(self.audio_hash, first)
        place, size = (self.first_block + first) * BLOCK.itemsize, num_blocks * BLOCK.itemsize
        span = BlockSpan(self.name, self.file, place, size, num_blocks * BLOCK_SAMPLES, mark)
        return decode_blocks(span.fetch())[skip : skip + num_samples]
