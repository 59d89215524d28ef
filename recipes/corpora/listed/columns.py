"""Which of a table's headings stands for which column, and which unused ones are too dangerous to ignore."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from ..base import Role
from ..rows import column_name

Column = Literal[
    "path", "speaker", "group", "text", "language", "offset_s", "end_s", "duration_s", "channel",
    "clean", "noise", "snr_db", "test_set",
]  # fmt: skip
# Headings that stand for a column, where the table lacks the column's own.
SYNONYMS: dict[Column, tuple[str, ...]] = {
    "path": ("noisy",),
    "speaker": ("speaker_id", "group"),
    "group": ("room", "noise", "speaker"),
    "text": ("transcript",),
    "language": (),
    "offset_s": ("start_s",),
    "end_s": (),
    "duration_s": (),
    "channel": (),
    "clean": (),
    "noise": (),
    "snr_db": ("snr",),
    "test_set": (),
}
_PLACE = ("path", "offset_s", "end_s", "duration_s", "channel")
READ_BY: dict[Role, tuple[str, ...]] = {
    "speech": (*_PLACE, "speaker", "text", "language"),
    "pairs": (*_PLACE, "speaker", "text", "language", "clean", "noise", "snr_db", "test_set"),
    "noise": (*_PLACE, "group"),
    "rir": (*_PLACE, "group"),
}


def _heading(words: str, alone: str) -> re.Pattern[str]:
    """One of `words` as in `start`, `SegmentStart`, `start (ms)` or `startTime`, or just one of `alone`."""
    before, after = "seg|segment|clip|utt|time|sample|frame|t", "time|s|sec|secs|seconds|ms|samples?|frames?"
    return re.compile(rf"(?<![a-z])(?:{before})?(?:{words})(?:{after})*(?![a-z])|^(?:{alone})(?:_?(?:{after}))?$")


BOUNDS: dict[Column, re.Pattern[str]] = {
    "offset_s": _heading("start|begin|beg|onset|offset", "from|t0|[tx]_?min"),
    "end_s": _heading("end|stop|finish", "to|until|t1|[tx]_?max"),
    "duration_s": _heading("duration|dur", "length|len"),
}
NOT_A_TIME = re.compile(r"(?<![a-z])(?:dc|date|year|day|utc|front|back|near|far)(?![a-z])")


class Headings:
    """Holds those that are worth reading."""

    def __init__(self, columns: Mapping[Column, str | None], ignored: Iterable[str]) -> None:
        self.named = {column: column_name(heading) for column, heading in columns.items() if heading}
        self._off = columns.keys() - self.named.keys()
        self._ignored = set(map(column_name, ignored)) - set(self.named.values())
        self.choices = {column: (column, *synonyms) for column, synonyms in SYNONYMS.items()}
        self.choices |= {column: (self.named[column],) if column in self.named else () for column in columns}
        if (start := self.named.get("offset_s")) and "end_s" not in columns:
            # An end that is spelled like the start is in the start's unit.
            ends = (re.sub("start|begin|beg|onset", word, start) for word in ("end", "stop"))
            self.choices["end_s"] += tuple(end for end in ends if end not in self.named.values())

    def __contains__(self, heading: object) -> bool:
        return bool(heading) and heading not in self._ignored

    def used(self, present: Collection[str]) -> dict[Column, str]:
        candidates = {
            column: [name for name in headings if name in present] for column, headings in self.choices.items()
        }
        return {column: names[0] for column, names in candidates.items() if names}

    def further(self, present: Collection[str], role: Role) -> list[str]:
        """Those that mean nothing to a source of this role, and so travel with its samples."""
        read = {heading for column, heading in self.used(present).items() if column in READ_BY[role]}
        return [heading for heading in present if heading not in read and heading not in self._off]

    def unused_bound(self, present: Collection[str]) -> tuple[str, Column] | None:
        """A heading that may mark a stretch of the file but is not read, and the column that it looks like."""
        used = self.used(present)
        has_start, has_end = "offset_s" in used, "end_s" in used or "duration_s" in used
        if "offset_s" in self._off and not has_end:
            return None
        for heading in present:
            if heading in used.values() or (column := _bound_like(heading)) is None or column in self._off:
                continue
            # With no start, a duration is the file's own. With both bounds, it adds nothing.
            if column != "duration_s" or (has_start and not has_end):
                return heading, column
        return None


def _bound_like(heading: str) -> Column | None:
    if NOT_A_TIME.search(heading):
        return None
    return next((column for column, pattern in BOUNDS.items() if pattern.search(heading)), None)
