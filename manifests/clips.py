"""A stretch of a source's audio as plain values, so that workers can render without importing Lhotse."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy as shallow_copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..common.seeding import digest
from ..recipes.corpora.base import Pair
from .audio.activity import Span
from .audio.measures import Measures
from .audio.source_audio import Audio, SourceAudio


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
    # Of speech that is not yet cut: its segments under each of the recipe's limits.
    cuts: tuple[tuple[Span, ...], ...] = ()
    copies: int = 1  # The number of samples to make of a segment.
    audio: Audio | None = field(default=None, compare=False)
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)  # The user's own, or the corpus's.
    measured: tuple[tuple[Span, Measures], ...] = ()
    dropped: tuple[Span, ...] = ()  # Segments that `keep` or the screen left out. The others keep their numbers.

    @property
    def measures(self) -> dict[str, float]:
        """Of a segment, a pair's clean side or a noise. Speech that is yet to be cut has none, nor has a room."""
        measures = dict(self.measured).get((0, self.num_samples))
        return {name: value for name, value in measures._asdict().items() if value is not None} if measures else {}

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
            self.pair and (self.pair.noise_groups, self.pair.snr_db),
            sorted(self.columns.items()),
            self.measured,
        )
        audio = self.sha256, self.channel, self.sample_rate, self.start, self.num_samples
        return self.order, labels, audio, self.reference and self.reference.identity

    @property
    def duration_s(self) -> float:
        return self.num_samples / self.sample_rate

    def spans(self, limits: int) -> tuple[Span, ...]:
        """`limits` is a position in `Recipe.all_limits`."""
        return tuple(span for span in self._cut(limits) if span not in self.dropped)

    def _cut(self, limits: int) -> tuple[Span, ...]:
        return self.cuts[limits] if self.cuts else ((0, self.num_samples),)

    def num_dropped(self, limits: int) -> int:
        return sum(end - start for start, end in self._cut(limits) if (start, end) in self.dropped)

    def segments(self, limits: int) -> list[Self]:
        if self.spans(limits) == ((0, self.num_samples),):
            return [self]
        measured, numbered = dict(self.measured), enumerate(self._cut(limits))
        return [
            self._segment(number, span, measured.get(span)) for number, span in numbered if span not in self.dropped
        ]

    def all_segments(self) -> list[Self]:
        """Under every one of the recipe's limits, each stretch once."""
        segments = (segment for limits in range(len(self.cuts) or 1) for segment in self.segments(limits))
        return list({(segment.start, segment.num_samples): segment for segment in segments}.values())

    def span_of(self, segment: "Clip") -> Span:
        return segment.start - self.start, segment.start - self.start + segment.num_samples

    def _segment(self, number: int, span: Span, measures: Measures | None) -> Self:
        start, num_samples = self.start + span[0], span[1] - span[0]
        measured = (((0, num_samples), measures),) if measures else ()
        return replace(
            self,
            segment=number,
            start=start,
            num_samples=num_samples,
            text=None,
            cuts=(),
            audio=shallow_copy(self.audio),  # A store may hold one segment and not the next.
            measured=measured,
            dropped=(),
        )

    def with_copies(self, copies: int) -> Self:
        return self if copies == self.copies else replace(self, copies=copies)

    def read(self, offset: int = 0, num_samples: int | None = None) -> np.ndarray:
        assert self.audio
        return self.audio.read(self.start + offset, self.num_samples if num_samples is None else num_samples)


def sides_of(clips: Iterable[Clip]) -> Iterator[Clip]:
    """Each, and after a pair its clean side."""
    return (side for clip in clips for side in (clip, clip.reference) if side)


def sample_key(speech: Clip, copy: int) -> str:
    part = () if speech.part is None else (speech.part,)
    return digest(speech.source, speech.path, speech.segment, copy, *part)[:16]
