"""Leaves out what two groups' stretches of one recording share: it is no one's clean speech, and could leak."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from .base import TIME_TOLERANCE_S, Listing, Part, Skip, SourceFile

Interval = tuple[float, float]  # In seconds. The end of the file is infinity.


def remove_overlaps(listings: Sequence[Listing], owner: Callable[[str], str]) -> None:
    """Cuts the files of `listings` in place. Groups with the same `owner` may overlap."""
    recordings: dict[str, list[SourceFile]] = {
        file.location: [] for listing in listings for file in listing.files if file.part
    }
    for listing in listings:
        for file in listing.files:
            if file.location in recordings:
                recordings[file.location].append(file)
    shared = {
        (location, channel): _shared([file for file in files if _may_share(channel, _channel(file))], owner)
        for location, files in recordings.items()
        for channel in set(map(_channel, files))
    }
    for listing in listings:
        if not any(file.location in recordings for file in listing.files):
            continue
        files: dict[tuple[str, Part | None, str], SourceFile] = {}
        skips: dict[str, None] = {}
        for file in listing.files:
            cuts = list(_within(shared.get((file.location, _channel(file)), []), _interval(file)))
            skips |= dict.fromkeys(f"{file.path}#{_part(cut, file).id}" for cut in cuts)
            for rest in _without(file, cuts) if cuts else [file]:
                files.setdefault((rest.path, rest.part, rest.group), rest)
        listing.files = list(files.values())
        listing.skipped += [Skip(name, "overlap") for name in skips]


def _shared(files: Iterable[SourceFile], owner: Callable[[str], str]) -> list[Interval]:
    """When two or more owners sound at once, in order."""
    changes: dict[float, Counter[str]] = defaultdict(Counter)
    for file in files:
        start, end = _interval(file)
        changes[start][owner(file.group)] += 1
        changes[end][owner(file.group)] -= 1
    intervals, since = [], None
    sounding: dict[str, int] = {}
    for time_s in sorted(changes):
        for name, change in changes[time_s].items():
            if count := sounding.pop(name, 0) + change:
                sounding[name] = count
        if len(sounding) > 1:
            since = time_s if since is None else since
        elif since is not None:
            intervals.append((since, time_s))
            since = None
    return intervals


def _within(intervals: Sequence[Interval], span: Interval) -> Iterator[Interval]:
    """Those of the ordered `intervals` that reach into `span`."""
    for position in range(bisect_right(intervals, span[0], key=lambda interval: interval[1]), len(intervals)):
        start, end = intervals[position]
        if start >= span[1]:
            return
        if min(end, span[1]) - max(start, span[0]) > TIME_TOLERANCE_S:
            yield start, end


def _without(file: SourceFile, cuts: Sequence[Interval]) -> Iterator[SourceFile]:
    """What is left of a file. Its transcript and its SNR were those of the whole."""
    start, end = _interval(file)
    pair = file.pair and replace(file.pair, snr_db=None)
    for rest in zip([start, *(cut[1] for cut in cuts)], [*(cut[0] for cut in cuts), end], strict=True):
        if rest[1] > rest[0] + TIME_TOLERANCE_S:
            yield replace(file, part=_part(rest, file), text=None, pair=pair)


def _interval(file: SourceFile) -> Interval:
    start, duration_s = (file.part.offset_s, file.part.duration_s) if file.part else (0.0, None)
    return start, math.inf if duration_s is None else round(start + duration_s, 8)


def _part(interval: Interval, file: SourceFile) -> Part:
    start, end = interval
    return Part.at(start, None if end == math.inf else round(end - start, 8), _channel(file))


def _channel(file: SourceFile) -> int | None:
    return file.part.channel if file.part else None


def _may_share(channel: int | None, other: int | None) -> bool:
    """Where no channel is named, the scan may choose any."""
    return channel is None or other is None or channel == other
