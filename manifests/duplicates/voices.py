"""Finds the speakers whose voices are alike, from any vectors of their speech. It learns what is usual from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from ..clips import Clip
from ..records import ComparedVoices, Tie
from .voiceprints import PIECE, VERSION

# By method, then by recording name. Two tables share a method only if their bytes are comparable.
Voiceprints = Mapping[str, Mapping[str, bytes]]
SPECTRUM = f"spectrum-{VERSION}"  # The method that needs no weights.

FEWEST_TO_JUDGE = 20
# A covariance of hundreds of dimensions, from perhaps forty speakers, is only partly believed.
WITHIN_BELIEF, BETWEEN_BELIEF = 0.7, 0.3
# In spreads above a speaker's usual likeness to others. It rises with their number, so that chance ties stay few.
LEAST_SCORE, CHANCE_TIES_PER_SPEAKER = 3.1, 0.5
MOST_TIES_PER_SPEAKER = 3
LARGEST_COHORT, COSINES_PER_BLOCK = 2000, 2**23
# Beyond doubt: each has this much speech, they differ about as chance makes one speaker's recordings differ, and the
# other speakers differ from both many times as much.
SURE_SECONDS, SURE_DIFFERENCE, SURE_CONTRAST = 15, 2.5, 4


class VoiceMatch(NamedTuple):
    """Two groups that may be one person."""

    ours: str
    theirs: str
    score: float
    is_sure: bool


class Voice(NamedTuple):
    """Pieces of one speaker's speech."""

    seconds: np.ndarray  # (pieces,)
    vectors: np.ndarray  # (pieces, width)

    @classmethod
    def of_voiceprints(cls, voiceprints: Iterable[bytes]) -> Self:
        pieces = np.frombuffer(b"".join(voiceprints), PIECE)
        return cls(pieces["seconds"].astype(np.float64), pieces["vector"])

    @property
    def mean(self) -> np.ndarray:
        return self.seconds @ self.vectors / self.seconds.sum()


@dataclass(frozen=True)
class VoiceSpace:
    """Plays down the ways in which one speaker's recordings differ, and then those that many speakers share."""

    centre: np.ndarray
    within: np.ndarray  # After it, a second of a speaker's speech strays from their mean by 1, on average.
    between: np.ndarray

    @classmethod
    def fit(cls, voices: Sequence[Voice]) -> Self:
        means = np.stack([voice.mean for voice in voices])
        centre, scatter = means.mean(axis=0), np.zeros((means.shape[1],) * 2)
        for voice, mean in zip(voices, means, strict=True):
            if len(voice.seconds) > 1:
                strays = (voice.vectors - mean) * np.sqrt(voice.seconds)[:, None]
                scatter += strays.T @ strays
        scatter /= max(sum(len(voice.seconds) - 1 for voice in voices), 1)
        spreads = np.sqrt(scatter.diagonal()) if scatter.any() else means.std(axis=0)
        spreads = spreads.clip(spreads.mean() / 100 or 1)  # Bands above a low rate's limit hardly vary.
        within = _whitening(scatter / np.outer(spreads, spreads), WITHIN_BELIEF) / spreads[:, None]
        within /= np.sqrt(np.trace(within.T @ scatter @ within)) or 1
        directions = _normalise((means - centre) @ within)
        return cls(centre, within, _whitening(directions.T @ directions, BETWEEN_BELIEF))

    def places(self, voices: Sequence[Voice]) -> np.ndarray:
        return (np.stack([voice.mean for voice in voices]) - self.centre) @ self.within


def clips_to_compare(speech: Iterable[Clip], most: int) -> dict[str, list[Clip]]:
    """By speaker, clean clips that are chosen by their contents, so that no name or order of files matters."""
    clips: dict[str, dict[str, Clip]] = defaultdict(dict)
    for clip in speech:
        if clean := clip.reference if clip.pair else clip:
            clips[clip.group][clean.sha256] = clean
    return {group: [by_hash[sha256] for sha256 in sorted(by_hash)[:most]] for group, by_hash in sorted(clips.items())}


def find_ties(voices: Mapping[str, Voice], method: str, space: VoiceSpace | None = None) -> ComparedVoices:
    """`space` is by default fitted on these voices."""
    names = sorted(name for name, voice in voices.items() if len(voice.seconds))
    pairs = _alike([voices[name] for name in names], space)
    ties = tuple(Tie((names[first], names[second]), score) for first, second, score, _ in pairs)
    return ComparedVoices(method, len(names), len(names) < FEWEST_TO_JUDGE, ties)


def match_voices(
    ours: Mapping[str, Sequence[bytes]], theirs: Mapping[str, Sequence[bytes]], method: str
) -> list[VoiceMatch]:
    """From each side's voiceprints of one method, by group. The strongest match is first."""
    sides = [[group for group in sorted(side) if any(side[group])] for side in (ours, theirs)]
    names, count = sides[0] + sides[1], len(sides[0])
    voices = [Voice.of_voiceprints((ours if number < count else theirs)[name]) for number, name in enumerate(names)]
    return [VoiceMatch(names[a], names[b], score, is_sure) for a, b, score, is_sure in _alike(voices) if a < count <= b]


def _alike(voices: Sequence[Voice], space: VoiceSpace | None = None) -> list[tuple[int, int, float, bool]]:
    if len(voices) <= 2:
        return []
    space = space or VoiceSpace.fit(voices)
    places, seconds = space.places(voices), np.array([voice.seconds.sum() for voice in voices])
    if len(voices) < FEWEST_TO_JUDGE:
        scores = _beyond_doubt(places, seconds)
    else:
        scores = _standing_out(_normalise(places @ space.between))

    def is_sure(pair: list[int]) -> bool:
        by_chance = (1 / seconds[pair]).sum()
        is_close = np.square(places[pair[0]] - places[pair[1]]).sum() <= SURE_DIFFERENCE * by_chance
        return bool(is_close and seconds[pair].min() >= SURE_SECONDS)

    pairs = [(*pair, round(float(score), 2), is_sure(list(pair))) for pair, score in scores.items()]
    return sorted(pairs, key=lambda pair: (-pair[2], pair))


def _standing_out(directions: np.ndarray) -> dict[tuple[int, int], float]:
    """Pairs who are among each other's nearest, and far more alike than either is to most."""
    count = len(directions)
    cohort, step = slice(None, None, -(-count // LARGEST_COHORT)), max(COSINES_PER_BLOCK // count, 1)
    scores: dict[tuple[int, int], float] = {}
    for start in range(0, count, step):
        cosines = directions[start : start + step] @ directions.T
        usual = np.median(cosines[:, cohort], axis=1, keepdims=True)
        spreads = np.median(np.abs(cosines[:, cohort] - usual), axis=1) / NormalDist().inv_cdf(0.75)
        np.fill_diagonal(cosines[:, start:], -np.inf)
        nearest = np.argpartition(cosines, -MOST_TIES_PER_SPEAKER, axis=1)[:, -MOST_TIES_PER_SPEAKER:]
        for row, others in enumerate(nearest.tolist()):
            for other in others:
                scores[start + row, other] = (cosines[row, other] - usual[row, 0]) / max(spreads[row], 1e-3)
    least = max(LEAST_SCORE, -NormalDist().inv_cdf(CHANCE_TIES_PER_SPEAKER / count))
    mutual = {(a, b): (score + scores[b, a]) / 2 for (a, b), score in scores.items() if a < b and (b, a) in scores}
    return {pair: score for pair, score in mutual.items() if score >= least}


def _beyond_doubt(places: np.ndarray, seconds: np.ndarray) -> dict[tuple[int, int], float]:
    """The score is how many times as much the others differ from the two."""
    distances = np.square(places[:, None] - places).sum(axis=2)
    scores = {}
    for first, second in combinations(np.flatnonzero(seconds >= SURE_SECONDS).tolist(), 2):
        by_chance, pair = 1 / seconds[first] + 1 / seconds[second], [first, second]
        others = np.median(np.delete(distances[pair], pair, axis=1), axis=1).min()
        contrast = others / max(distances[first, second], by_chance)
        if distances[first, second] <= SURE_DIFFERENCE * by_chance and contrast >= SURE_CONTRAST:
            scores[first, second] = contrast
    return scores


def _whitening(scatter: np.ndarray, belief: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(scatter)
    return axes / np.sqrt(belief * variances / (variances.mean() or 1) + 1 - belief)


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)
