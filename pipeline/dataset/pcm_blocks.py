"""Audio of which any stretch can be read and checked by itself, with nothing to decode.

Each block has a scale of its own, a power of two. So 16-bit audio is stored exactly, and the tail of an RIR, or a
murmur beside a bang, is stored as finely as a loud stretch is.
"""

import hashlib
import zlib
from collections.abc import Iterator

import numpy as np

from ..samples.mixing import FULL_SCALE
from .spans import Damaged, SampleSpan

BLOCK_SAMPLES = 2044  # A block then fills one page of memory.
BLOCK = np.dtype([("crc32", "<u4"), ("scale", "<f4"), ("pcm", "<i2", BLOCK_SAMPLES)])
CRC_BYTES = BLOCK["crc32"].itemsize
SMALLEST_PEAK = 2.0**-100
HASH_DIGITS = 16


def count_blocks(num_samples: int) -> int:
    return -(-num_samples // BLOCK_SAMPLES)


def encode_blocks(audio: np.ndarray) -> tuple[bytes, str]:
    """The blocks, and the hash of their audio."""
    rows = np.pad(audio, (0, -len(audio) % BLOCK_SAMPLES)).reshape(-1, BLOCK_SAMPLES)
    highest = rows.max(axis=1).astype(np.float64) * FULL_SCALE / (FULL_SCALE - 1)
    peaks = np.maximum(highest, -rows.min(axis=1)).clip(min=SMALLEST_PEAK)
    blocks = np.zeros(len(rows), BLOCK)
    blocks["scale"] = 2 ** np.ceil(np.log2(peaks)) / FULL_SCALE
    blocks["pcm"] = np.rint(rows / blocks["scale"][:, None])
    name = hash_blocks(blocks)
    blocks["crc32"] = list(_checksums(blocks.tobytes(), first_seed(name)))
    return blocks.tobytes(), name


def decode_blocks(data: bytes) -> np.ndarray:
    blocks = np.frombuffer(data, BLOCK)
    audio = blocks["pcm"].astype(np.float32)
    audio *= blocks["scale"][:, None]
    return audio.ravel()


def hash_blocks(blocks: np.ndarray) -> str:
    return hashlib.sha256(blocks["scale"].tobytes() + blocks["pcm"].tobytes()).hexdigest()[:HASH_DIGITS]


def first_seed(audio_hash: str) -> int:
    """Each block's checksum starts from the next number, so a block of another clip or place does not pass."""
    return int(audio_hash[:8], 16)


def _checksums(data: bytes, seed: int) -> Iterator[int]:
    view, size = memoryview(data), BLOCK.itemsize
    for number, start in enumerate(range(0, len(data), size)):
        yield zlib.crc32(view[start + CRC_BYTES : start + size], seed + number)


class BlockSpan(SampleSpan):
    """Blocks of one clip, to be fetched as a sample is. `key` is the clip's name, and `crc32` the first one's seed."""

    def is_sound(self, data: bytes) -> bool:
        assert self.crc32 is not None
        is_whole = len(data) == self.size
        return is_whole and np.frombuffer(data, BLOCK)["crc32"].tolist() == list(_checksums(data, self.crc32))

    def damage(self, cause: object) -> Damaged:
        return Damaged(f"{self.shard} is damaged in the audio of {self.key} ({cause}). Restore it.")
