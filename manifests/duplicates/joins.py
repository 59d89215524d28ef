"""Which groups are really one: those that hold the same recording, and those that a recipe declares the same."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from ...recipes.schema import Recipe
from ..clips import Clip
from ..recordings import Recordings, SourceRecording
from ..records import Join
from ..scan_cache import ScanCache

if TYPE_CHECKING:
    from .copies import Compare


class MergedGroups:
    """Joined names, each known by the first of them in sorted order."""

    def __init__(self, links: Iterable[Sequence[str]]) -> None:
        self._neighbours: dict[str, list[str]] = defaultdict(list)
        for first, second in links:
            self._neighbours[first].append(second)
            self._neighbours[second].append(first)
        self._merged: dict[str, str] = {}
        for name in sorted(self._neighbours):
            if name not in self._merged:
                self._merged |= dict.fromkeys(self._routes_to(name), name)

    def __call__(self, name: str) -> str:
        return self._merged.get(name, name)

    def route(self, start: str, end: str) -> list[str]:
        """The shortest chain of names between two that are merged."""
        towards, names = self._routes_to(end), [start]
        while names[-1] != end:
            names.append(towards[names[-1]])
        return names

    def _routes_to(self, end: str) -> dict[str, str]:
        towards, waiting = {end: end}, deque([end])
        while waiting:
            for neighbour in self._neighbours.get(name := waiting.popleft(), ()):
                if neighbour not in towards:
                    towards[neighbour] = name
                    waiting.append(neighbour)
        return towards


def explain(joins: Sequence[Join], first: str, second: str) -> str:
    """Why two groups are one."""
    by_groups = {frozenset(join.groups): join for join in reversed(joins)}
    route = MergedGroups(join.groups for join in joins).route(first, second)
    return "; ".join(str(by_groups[frozenset(link)]) for link in pairwise(route))


def find_joins(clips: Recordings, scans: ScanCache, recipe: Recipe, compare: "Compare") -> list[Join]:
    from .copies import find_copies

    joins = [Join(link, "declared") for groups in recipe.splits.same for link in pairwise(groups)]
    speech = [clip.reference or clip for clip in clips["speaker"]]
    for is_rir, recordings in ((False, [*speech, *clips["noise"]]), (True, list(clips["room"]))):
        compared = list(recordings)
        if not is_rir and "speaker" not in recipe.splits.disjoint:
            # Speech is then split by recording, so copies within one speaker matter too.
            compared[: len(speech)] = [replace(clip, group=clip.name) for clip in speech]
        originals = _find_originals(recordings)
        links = {(first, copy) for copy, first in originals.items() if compared[first].group != compared[copy].group}
        if recipe.splits.find_copies:
            fingerprints = [scans[clip.name].fingerprint for clip in recordings]
            links.update(find_copies(compared, fingerprints, is_rir, compare, originals))
        by_groups: dict[frozenset[str], Join] = {}
        for first, second in sorted(links):
            a, b = recordings[first], recordings[second]
            join = Join((a.group, b.group), "identical" if a.sha256 == b.sha256 else "copy", (a.name, b.name))
            by_groups.setdefault(frozenset((compared[first].group, compared[second].group)), join)
        joins += by_groups.values()
    return joins


def mark_copies(speech: Sequence[SourceRecording], scans: ScanCache, compare: "Compare") -> list[SourceRecording]:
    """Each with its `copy_of`, whoever's the copy is. No join tells of those that one speaker has."""
    from .copies import find_copies

    files = [replace(clip.reference or clip, group=clip.name) for clip in speech]
    originals, fingerprints = _find_originals(files), [scans[clip.name].fingerprint for clip in speech]
    links = [*originals.items(), *find_copies(files, fingerprints, False, compare, originals)]
    first_of = MergedGroups((speech[first].name, speech[second].name) for first, second in links)
    linked = {number for link in links for number in link}
    return [replace(clip, copy_of=first_of(clip.name)) if n in linked else clip for n, clip in enumerate(speech)]


def _find_originals(clips: Sequence[Clip]) -> dict[int, int]:
    """For each clip whose bytes are an earlier clip's, the first of those."""
    firsts: dict[str, int] = {}
    pairs = ((number, firsts.setdefault(clip.sha256, number)) for number, clip in enumerate(clips))
    return {number: first for number, first in pairs if number != first}
