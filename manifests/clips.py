"""What a sample is mixed from: a stretch of audio with its labels, as plain values that can be sent to a worker."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..common.seeding import digest
from ..recipes.corpora.base import Pair
from .audio.activity import Span
from .audio.measures import Measures
from .audio.pair_noise import PairFit
from .audio.source_audio import Audio, SourceAudio
from .audio.track import Track

ENHANCED_BY = "enhanced_by"  # The column that a clip has if `enhance` made its file: the id of the weights.


@dataclass(frozen=True, slots=True)
class Clip:
    """Speech, a noise, an RIR or a pair's noisy side. Positions are in samples at `sample_rate`, the dataset's."""

    source: str
    path: str
    segment: int
    group: str
    location: str
    sha256: str  # Of the file; for a part of one, of the file and the part's place in it.
    channel: int
    sample_rate: int
    start: int
    num_samples: int
    language: str | None = None
    text: str | None = None
    silences: tuple[Span, ...] = ()  # Of a pair: those of its noise.
    rt60_s: float | None = None
    part: str | None = None
    pair: Pair | None = None
    reference: "Clip | None" = None  # A pair's clean side.
    train_only: bool = False
    copies: int = 1  # The number of samples to make of a segment.
    audio: Audio | None = field(default=None, compare=False)
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)  # The user's own, or the corpus's.
    measured: Measures | None = None  # Of a segment, a pair's clean side or a noise.
    band_hz: float | None = None  # Of an RIR: where its response ends.
    copy_of: str | None = None  # Of speech that may be enrolled: the first name among the files that share its audio.
    fit: PairFit | None = None  # Of a pair whose clean side subtracts.

    @property
    def measures(self) -> dict[str, float]:
        taken = self.measured._asdict() if self.measured else {}
        return {name: value for name, value in taken.items() if value is not None}

    @property
    def scanned(self) -> SourceAudio:
        """Of a clip that comes from a scan, and not from a dataset."""
        assert isinstance(self.audio, SourceAudio)
        return self.audio

    @property
    def name(self) -> str:
        """The file or part, as messages and dataset.json give it."""
        return f"{self.source}/{self.path}" + (f"#{self.part}" if self.part else "")

    @property
    def name_with_times(self) -> str:
        start_s = self.start / self.sample_rate
        return f"{self.name} ({start_s:.2f} to {start_s + self.duration_s:.2f} s)"

    @property
    def order(self) -> tuple[str, str, str, int]:
        return self.source, self.path, self.part or "", self.segment

    @property
    def identity(self) -> tuple[object, ...]:
        """All that a sample takes from it, and not where it lies."""
        labels = (
            self.group,
            self.language,
            self.text,
            self.rt60_s,
            self.band_hz,
            self.pair and (self.pair.noise_groups, self.pair.snr_db),
            sorted(self.columns.items()),
            self.measured,
        )
        audio = self.sha256, self.channel, self.sample_rate, self.start, self.num_samples
        return self.order, labels, audio, self.reference and self.reference.identity

    @property
    def duration_s(self) -> float:
        return self.num_samples / self.sample_rate

    @property
    def lends_noise(self) -> bool:
        """Whether it is a pair with noise that can be had without any of its speech."""
        return bool(self.fit and not self.fit.leaves_speech and self.silences != ((0, self.num_samples),))

    def with_copies(self, copies: int) -> Self:
        return self if copies == self.copies else replace(self, copies=copies)

    def read(self, offset: int = 0, num_samples: int | None = None) -> np.ndarray:
        assert self.audio
        return self.audio.read(self.start + offset, self.num_samples if num_samples is None else num_samples)

    def read_noise(self, offset: int, num_samples: int) -> np.ndarray:
        """A pair lends what it adds to its clean side."""
        if self.reference is None:
            return self.read(offset, num_samples)
        assert self.fit
        return self.fit.noise(self._track(), self.reference._track())[offset : offset + num_samples]

    def _track(self) -> Track:
        return Track(lambda start, stop: self.read(start, stop - start), self.num_samples)


def sides_of(clips: Iterable[Clip]) -> Iterator[Clip]:
    """Each, and after a pair its clean side."""
    return (side for clip in clips for side in (clip, clip.reference) if side)


def sample_key(speech: Clip, copy: int) -> str:
    part = () if speech.part is None else (speech.part,)
    return digest(speech.source, speech.path, speech.segment, copy, *part)[:16]
