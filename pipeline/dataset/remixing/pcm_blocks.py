"""Audio of which any stretch can be read and checked by itself, with nothing to decode.

Each block has a scale of its own, a power of two. So 16-bit audio is stored exactly, and the tail of an RIR, or a
murmur beside a bang, is stored as finely as a loud stretch is.
"""

import hashlib
import zlib

import numpy as np

from ...samples.mixing import FULL_SCALE
from ..storage.spans import Damaged, SampleSpan

BLOCK_SAMPLES = 2044  # A block then fills one page of memory.
BLOCK = np.dtype([("scale", "<f4"), ("pcm", "<i2", BLOCK_SAMPLES), ("check", "<u4")])
CHECK_BYTES = BLOCK["check"].itemsize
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
    contents = blocks.view(np.uint8).reshape(len(blocks), -1)[:, :-CHECK_BYTES]
    # A CRC that runs on through its own value, XORed with a mark, ends as the CRC of that mark. So one pass checks any
    # run of blocks, from the mark before it to its last, and blocks of another clip or place do not pass.
    blocks["check"] = [
        zlib.crc32(content.data, _crc_of(mark_before(name, number))) ^ mark_before(name, number + 1)
        for number, content in enumerate(contents)
    ]
    return blocks.tobytes(), name


def decode_blocks(data: bytes) -> np.ndarray:
    blocks = np.frombuffer(data, BLOCK)
    audio = blocks["pcm"].astype(np.float32)
    audio *= blocks["scale"][:, None]
    return audio.ravel()


def hash_blocks(blocks: np.ndarray) -> str:
    return hashlib.sha256(blocks["scale"].tobytes() + blocks["pcm"].tobytes()).hexdigest()[:HASH_DIGITS]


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
