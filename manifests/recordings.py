"""A file or a part as the scan found it, with the segments into which it can be cut."""

from collections.abc import Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ..recipes.schema import GroupKind
from .audio.activity import Span
from .audio.measures import Measures
from .clips import Clip

_CLIP_FIELDS = [field.name for field in fields(Clip)]


@dataclass(frozen=True, slots=True)
class SourceRecording(Clip):
    """Whole, it is a clip too, as a noise, an RIR or a pair always is."""

    cuts: tuple[tuple[Span, ...], ...] = ()  # Of speech: its segments under each of the recipe's limits.
    measured_spans: tuple[tuple[Span, Measures], ...] = ()
    dropped: tuple[Span, ...] = ()  # Segments that `keep` or the screen left out. The others keep their numbers.

    def spans(self, limits: int) -> tuple[Span, ...]:
        """`limits` is a position in `Recipe.all_limits`."""
        return tuple(span for span in self._cut(limits) if span not in self.dropped)

    def num_dropped(self, limits: int) -> int:
        return sum(end - start for start, end in self._cut(limits) if (start, end) in self.dropped)

    def segments(self, limits: int) -> list[Clip]:
        if self.spans(limits) == ((0, self.num_samples),):
            return [self]
        measured, numbered = dict(self.measured_spans), enumerate(self._cut(limits))
        return [
            self._segment(number, span, measured.get(span)) for number, span in numbered if span not in self.dropped
        ]

    def all_segments(self) -> list[Clip]:
        """Under every one of the recipe's limits, each stretch once."""
        segments = (segment for limits in range(len(self.cuts) or 1) for segment in self.segments(limits))
        return list({(segment.start, segment.num_samples): segment for segment in segments}.values())

    def piece(self, number: int, span: Span) -> Self:
        """A stretch as a recording of its own. One of a noise has the measures of its most speech-like part."""
        start, end = span
        silences = ((max(first, start) - start, min(last, end) - start) for first, last in self.silences)
        within = (measures for (first, last), measures in self.measured_spans if start <= first and last <= end)
        likeliest = max(within, key=lambda measures: measures.speech_share, default=None)
        return replace(
            self,
            segment=number,
            start=self.start + start,
            num_samples=end - start,
            silences=tuple((first, last) for first, last in silences if first < last),
            measured=dict(self.measured_spans).get(span, likeliest),
            cuts=(),
            measured_spans=(),
            audio=shallow_copy(self.audio),  # A store may hold one piece and not the next.
        )

    def span_of(self, segment: Clip) -> Span:
        return segment.start - self.start, segment.start - self.start + segment.num_samples

    def _cut(self, limits: int) -> tuple[Span, ...]:
        return self.cuts[limits] if self.cuts else ((0, self.num_samples),)

    def _segment(self, number: int, span: Span, measured: Measures | None) -> Clip:
        values: dict[str, Any] = {name: getattr(self, name) for name in _CLIP_FIELDS}
        values |= {"segment": number, "start": self.start + span[0], "num_samples": span[1] - span[0]}
        # Its audio is a copy, since a store may hold one segment and not the next.
        values |= {"text": None, "measured": measured, "audio": shallow_copy(self.audio)}
        return Clip(**values)


Recordings = Mapping[GroupKind, Sequence[SourceRecording]]
