"""Where a clip's audio comes from: the clip store, or for short and plain speech the local file itself."""

import hashlib
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ...common.errors import UserError
from ...common.seeding import digest
from ...common.streams.objects import Blob, Changed, is_url
from .reading import AudioInfo, DecodedAudio, read_scanned
from .track import Track

# Each segment of a file that is read again decodes all of it.
MOST_SECONDS_READ_AGAIN = 40


class Audio(Protocol):
    def read(self, start: int, num_samples: int) -> np.ndarray:
        """Float32, with any DC that the file has. `start` counts from the file's start."""


@dataclass(slots=True)
class SourceAudio:
    """One channel of a file or a part, as the scan found it. Positions are in samples at `sample_rate`."""

    blob: Blob | None  # None where the source is gone, and an earlier dataset stands in for it.
    sha256: str  # Of the whole file.
    info: AudioInfo
    sample_rate: int
    start: int
    num_samples: int
    is_speech: bool
    stored: Audio | None = None  # The store sets it.
    is_read_often: bool = False  # Decoding it each time would then cost more than storing it.

    @property
    def key(self) -> str:
        return digest(self.sha256, self.info.channel, self.sample_rate, self.start, self.num_samples, self.is_speech)

    @property
    def is_read_again(self) -> bool:
        """Reading such a file takes less than storing it, and gives the very samples that the store would."""
        info, blob = self.info, self.blob
        is_plain = info.is_16_bit and info.sample_rate == self.sample_rate
        is_short = info.num_frames <= MOST_SECONDS_READ_AGAIN * info.sample_rate
        is_local = blob is not None and not (blob.member or is_url(blob.container))
        return bool(self.is_speech and is_plain and is_short and is_local and not self.is_read_often)

    def track(self, decoded: DecodedAudio) -> Track:
        return decoded.track(self.info.channel).stretch(self.start, self.start + self.num_samples)

    def read(self, start: int, num_samples: int) -> np.ndarray:
        if self.stored:
            return self.stored.read(start, num_samples)
        assert self.blob and self.is_read_again, "The store was not asked for this clip."
        data = None
        with suppress(OSError):
            data = Path(self.blob.container).read_bytes()
        self.check(None if data is None else hashlib.sha256(data).hexdigest())
        return read_scanned(io.BytesIO(data or b""), self.info)[start : start + num_samples]

    def check(self, sha256: str | None) -> None:
        """Of the file as it is now, or None if it cannot be opened."""
        if sha256 != self.sha256:
            assert self.blob
            kind = UserError if sha256 is None else Changed
            raise kind(f"{self.blob.location} no longer reads as it did when it was scanned.")
