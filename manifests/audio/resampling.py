"""Changes the rate of audio. It stands apart from the readers, so that the encoders import without FFmpeg."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr


def resample(audio: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return audio if from_rate == to_rate else soxr.resample(audio, from_rate, to_rate)


def resample_blocks(
    blocks: Iterable[np.ndarray], from_rate: int, to_rate: int, num_channels: int | None = None
) -> Iterator[np.ndarray]:
    """What `resample` gives for the blocks joined. They are float32: (frames,), or (frames, `num_channels`)."""
    if from_rate == to_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(from_rate, to_rate, num_channels or 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros((0, num_channels) if num_channels else 0, np.float32), last=True)
