"""One channel of a recording, of any length, that is read a slice at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from threading import Lock

import numpy as np

MOST_BYTES_IN_MEMORY = 1 << 22  # About a minute at 16 kHz. An hour takes 230 MB of TMPDIR.
PIECE_SAMPLES = 1 << 18


class Track:
    """`track[start:stop]` is a new float32 array. As with an array, it is shorter if the track ends before `stop`."""

    def __init__(self, read: Callable[[int, int], np.ndarray], num_samples: int) -> None:
        self._read, self._num_samples = read, num_samples

    def __len__(self) -> int:
        return self._num_samples

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, step = span.indices(len(self))
        if step != 1:
            raise ValueError("A track is sliced without a step.")
        return self._read(start, max(start, stop))

    def stretch(self, start: int, stop: int | None) -> "Track":
        """That slice, with nothing read yet."""
        span = range(len(self))[start:stop]
        return Track(lambda first, last: self._read(span.start + first, span.start + last), len(span))


Samples = np.ndarray | Track


def pieces(audio: Samples, size: int = PIECE_SAMPLES) -> Iterator[np.ndarray]:
    return (audio[start : start + size] for start in range(0, len(audio), size))


@contextmanager
def spooled(blocks: Iterable[np.ndarray]) -> Iterator[Track]:
    """A long one lies in a temporary file. That is read and not mapped, since mapped pages count as memory."""
    lock = Lock()

    def read(start: int, stop: int) -> np.ndarray:
        samples = np.empty(stop - start, np.float32)
        with lock:
            file.seek(start * samples.itemsize)
            if file.readinto(samples.data) != samples.nbytes:
                raise OSError("A temporary file of decoded audio was cut short.")
        return samples

    with SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as file:
        num_samples = 0
        for block in blocks:
            file.write(np.ascontiguousarray(block, np.float32).data)
            num_samples += len(block)
        yield Track(read, num_samples)
