"""Finds the speakers who may be one person, within a dataset or between two.

Every bar is relative to how the other speakers differ, so none rests on one checkpoint's cosines. Two names are
tied if each is among the other's nearest and their score reaches the bar. The tie is firm if others also differ from
the two several times as much. Among thousands of speakers many ties are wrong but harmless, and more are missed.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..records import ComparedVoices, Tie
from .voice_space import directions_of, places_of
from .voiceprints import Voice, is_weight_free

# By method, then by recording name. Two tables share a method only if their bytes are comparable.
Voiceprints = Mapping[str, Mapping[str, bytes]]
Pair = tuple[int, int]

FEWEST_TO_JUDGE = 20
LEAST_SCORE, CHANCE_TIES_PER_SPEAKER = 3.1, 0.5  # The bar rises with their number, so that chance ties stay few.
NEAREST = 3
MOST_NAMES_PAIRED = 8  # Each name of a person is tied to so many of the others, lest the ties grow as their square.
LARGEST_COHORT, COSINES_PER_BLOCK = 2000, 2**24
SURE_PAIRS = 10_000  # Among more pairs, more strangers are alike, and being sure takes more.


class Bars(NamedTuple):
    """A pair's score is in spreads above the usual likeness. Its contrast is how many times as much others differ."""

    between_belief: float
    extra_score: float  # Above the bar that chance sets.
    firm_score: float
    most_difference: float  # Of a firm pair, as a multiple of how much chance makes one speaker's recordings differ.
    firm_contrast: float
    sure_contrast: float
    sure_rise: float  # For each tenfold of SURE_PAIRS.
    sure_seconds: float


# A spectrum can be sure of one session only. An encoder knows a person on another day too.
OF_SPECTRA = Bars(0.3, 0, 5, 2.5, 4, 4, 1.5, 15)
OF_EMBEDDINGS = Bars(0.1, 2.1, 5, math.inf, 2.5, 3.5, 0.2, 12)


class VoiceMatch(NamedTuple):
    """Two groups that may be one person."""

    ours: str
    theirs: str
    score: float
    is_sure: bool


class _Link(NamedTuple):
    pair: Pair
    score: float
    is_firm: bool
    is_sure: bool


def find_ties(voices: Mapping[str, Voice], method: str) -> ComparedVoices:
    names = sorted(name for name, voice in voices.items() if len(voice.seconds))
    links = _link([voices[name] for name in names], method, math.comb(len(names), 2))
    ties = tuple(Tie((names[a], names[b]), score, is_firm=is_firm) for (a, b), score, is_firm, _ in links)
    return ComparedVoices(method, len(names), len(names) < FEWEST_TO_JUDGE, ties)


def match_voices(
    ours: Mapping[str, Sequence[bytes]], theirs: Mapping[str, Sequence[bytes]], method: str
) -> list[VoiceMatch]:
    """From each side's voiceprints of one method, by group. The strongest match is first."""
    sides = [[group for group in sorted(side) if any(side[group])] for side in (ours, theirs)]
    names, count = sides[0] + sides[1], len(sides[0])
    voices = [Voice.of((ours if number < count else theirs)[name], method) for number, name in enumerate(names)]
    links = _link(voices, method, count * len(sides[1])) if all(sides) else []
    return [VoiceMatch(names[a], names[b], score, is_sure) for (a, b), score, _, is_sure in links if a < count <= b]


@dataclass(frozen=True)
class _Speakers:
    """Names, or people of several names, in a voice space. `cohort` are the places that show what is usual."""

    places: np.ndarray
    seconds: np.ndarray
    cohort: np.ndarray
    bars: Bars

    def merged(self, people: Sequence[Sequence[int]]) -> "_Speakers":
        seconds = np.array([self.seconds[names].sum() for names in people])
        places = np.stack([self.seconds[names] @ self.places[names] for names in people]) / seconds[:, None]
        # A person of many names counts once in what is usual, as long as enough people are left to show that.
        return _Speakers(places, seconds, places if len(people) >= FEWEST_TO_JUDGE else self.cohort, self.bars)

    def contrasts(self, pairs: Sequence[Pair]) -> np.ndarray:
        """0 for a pair that differs by more than the bars allow."""
        rows, inverse = np.unique(np.array(pairs, int), return_inverse=True)
        usual, squares = np.empty(len(rows)), np.square(cohort := _sample(self.cohort)).sum(axis=1)
        middle = (len(squares) + 1) / (len(squares) - 1) / 2  # The median, but for the pair itself.
        for block in _blocks(len(rows), len(squares)):
            places = self.places[rows[block]]
            usual[block] = np.quantile(squares - 2 * places @ cohort.T, middle, axis=1) + np.square(places).sum(1)
        first, second = inverse.reshape(-1, 2).T
        by_chance, distances = 1 / self.seconds[rows[first]] + 1 / self.seconds[rows[second]], np.empty(len(first))
        for block in _blocks(len(first), self.places.shape[1]):
            distances[block] = np.square(self.places[rows[first[block]]] - self.places[rows[second[block]]]).sum(1)
        contrasts = np.minimum(usual[first], usual[second]) / np.maximum(distances, by_chance)
        return np.where(distances <= self.bars.most_difference * by_chance, contrasts, 0)


def _link(voices: Sequence[Voice], method: str, num_pairs: int) -> list[_Link]:
    """The strongest first. `num_pairs` are those among which a sure link must be rare by chance."""
    if len(voices) <= 2:
        return []
    bars = OF_SPECTRA if is_weight_free(method) else OF_EMBEDDINGS
    places, seconds = places_of(voices), np.array([voice.seconds.sum() for voice in voices])
    names = _Speakers(places, seconds, places, bars)
    scores, people = _among_few(names) if len(voices) < FEWEST_TO_JUDGE else _among_many(names)
    sure = bars.sure_contrast + bars.sure_rise * math.log10(max(num_pairs / SURE_PAIRS, 1))
    # Chance excuses much where there is little speech, and strangers on one telephone line must not pass for sure.
    strict, links = replace(names, seconds=seconds.clip(2 * bars.sure_seconds)), []
    for (a, b), contrast in zip(scores, strict.contrasts(list(scores)), strict=True):
        is_firm, is_enough = people.connected(a, b), min(seconds[a], seconds[b]) >= bars.sure_seconds
        is_sure = bool(is_firm and is_enough and contrast >= sure)
        links.append(_Link((a, b), round(float(scores[a, b]), 2), is_firm, is_sure))
    return sorted(links, key=lambda link: (-link.score, link.pair))


def _among_few(names: _Speakers) -> tuple[dict[Pair, float], DisjointSet]:
    """Too few show what is usual, so only firm pairs with enough speech count. Their score is their contrast."""
    pairs = list(combinations(np.flatnonzero(names.seconds >= names.bars.sure_seconds).tolist(), 2))
    contrasts = zip(pairs, names.contrasts(pairs), strict=True)
    scores = {pair: contrast for pair, contrast in contrasts if contrast >= names.bars.firm_contrast}
    people = DisjointSet(range(len(names.seconds)))
    for pair in scores:
        people.merge(*pair)
    return scores, people


def _among_many(names: _Speakers) -> tuple[dict[Pair, float], DisjointSet]:
    """Firm pairs are merged and compared again as one person, whose own names so cannot crowd out the rest of them."""
    count, bars, scores = len(names.seconds), names.bars, dict[Pair, float]()
    least = max(LEAST_SCORE, -NormalDist().inv_cdf(CHANCE_TIES_PER_SPEAKER / count)) + bars.extra_score
    people, changed = DisjointSet(range(count)), set(range(count))
    while changed:
        members = sorted(map(sorted, people.subsets()))
        fresh = [row for row, person in enumerate(members) if not changed.isdisjoint(person)]
        merged, changed = names.merged(members), set()
        near = _mutually_nearest(merged, fresh)
        for ((a, b), score), contrast in zip(near.items(), merged.contrasts(list(near)), strict=True):
            if score >= least:
                scores |= {pair: score for pair in _pairs(members[a], members[b]) if pair not in scores}
            if score >= max(least, bars.firm_score) and contrast >= bars.firm_contrast:
                people.merge(members[a][0], members[b][0])
                changed.add(members[a][0])
    for person in map(sorted, people.subsets()):  # Names that only others have linked get the least that links.
        scores |= {pair: least for pair in _pairs(person, person) if pair not in scores}
    return scores, people


def _pairs(first: Sequence[int], second: Sequence[int]) -> Iterator[Pair]:
    both = (*product(first[:MOST_NAMES_PAIRED], second), *product(first, second[:MOST_NAMES_PAIRED]))
    return ((min(pair), max(pair)) for pair in both if pair[0] != pair[1])


def _mutually_nearest(speakers: _Speakers, fresh: Sequence[int]) -> dict[Pair, float]:
    """The scores of the pairs, with one of `fresh` in each, who are among each other's nearest."""
    both = (speakers.places, _sample(speakers.cohort))
    directions, cohort = (directions_of(rows, speakers.cohort, speakers.bars.between_belief) for rows in both)
    scores: dict[Pair, float] = {}

    def look_from(rows: Sequence[int]) -> None:
        for block in _blocks(len(rows), max(len(directions), len(cohort))):
            looking, lines = directions[rows[block]], np.arange(len(rows[block]))
            to_cohort, cosines = looking @ cohort.T, looking @ directions.T
            usual = np.median(to_cohort, axis=1)
            spreads = np.median(np.abs(to_cohort - usual[:, None]), axis=1) / NormalDist().inv_cdf(0.75)
            cosines[lines, rows[block]] = -np.inf
            for _ in range(min(NEAREST, len(directions) - 1)):
                nearest = cosines.argmax(axis=1)
                above = (cosines[lines, nearest] - usual) / spreads.clip(1e-3)
                scores.update(zip(zip(rows[block], nearest.tolist(), strict=True), above.tolist(), strict=True))
                cosines[lines, nearest] = -np.inf

    look_from(fresh)
    seen = list(scores)
    look_from(sorted({other for _, other in seen}.difference(fresh)))
    return {(min(a, b), max(a, b)): (scores[a, b] + scores[b, a]) / 2 for a, b in seen if (b, a) in scores}


def _sample(cohort: np.ndarray) -> np.ndarray:
    return cohort[:: -(-len(cohort) // LARGEST_COHORT)]


def _blocks(num_rows: int, row_size: int) -> Iterator[slice]:
    step = max(COSINES_PER_BLOCK // row_size, 1)
    return (slice(start, start + step) for start in range(0, num_rows, step))
