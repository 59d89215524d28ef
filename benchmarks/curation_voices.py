"""How often one person under two names is tied, how often two people are, and what 10,000 speakers cost.

    python benchmarks/curation_voices.py CORPUS

CORPUS holds speech/<speaker>/<chapter>/. Speakers of several files are reported, and the others are distractors.
"""

import sys
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from noisemill.manifests.audio.reading import read_whole
from noisemill.manifests.duplicates.voiceprints import voiceprint
from noisemill.manifests.duplicates.voices import Voice, VoiceSpace, find_ties
from noisemill.pipeline.building.sources.voice_ties import MOST_VOICEPRINTS
from noisemill.recipes.corpora.file_kinds import has_audio_suffix

RATE, FOLDS, DRAWS = 16000, 4, 10
LEAST_TIED = {"one chapter": 0.95, "two chapters": 0.55}
MOST_FALSE, MANY_SPEAKERS, MOST_SECONDS, MOST_BYTES = 0.01, 10_000, 60, 2e9
TOO_FEW = "8 names, too few to judge"

Chapters = Sequence[Sequence[bytes]]  # One person's voiceprints.
Deal = tuple[Sequence[bytes], Sequence[bytes]]  # Those of their two names.


def read_people(corpus: Path) -> dict[str, Chapters]:
    people: dict[str, dict[Path, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(corpus.glob("speech/*/*/*")):
        if has_audio_suffix(str(path)):
            people[path.parts[-3]][path.parent].append(voiceprint(read_whole(str(path), RATE, None, True)[0], RATE))
    return {person: list(chapters.values()) for person, chapters in people.items()}


def deals(chapters: Chapters, kind: str) -> list[Deal]:
    """Every pair of chapters, or the first and the second half of every chapter."""
    if kind == "two chapters":
        return list(combinations(chapters, 2))
    return [(files[: len(files) // 2], files[len(files) // 2 :]) for files in chapters if len(files) > 1]


def voice_of(files: Sequence[bytes]) -> Voice:
    return Voice.of_voiceprints(files[:MOST_VOICEPRINTS])


def count_ties(
    dealt: Mapping[str, Sequence[Deal]], others: Mapping[str, Voice], space: VoiceSpace | None
) -> Counter[str]:
    """Each person has two names at a time, and each of their deals counts once."""
    counts: Counter[str] = Counter()
    dealt = {person: divisions for person, divisions in dealt.items() if divisions}
    for turn in range(max(map(len, dealt.values()), default=0)):
        voices = dict(others)
        for person, divisions in dealt.items():
            voices |= {
                f"{person}/{side}": voice_of(files) for side, files in enumerate(divisions[turn % len(divisions)])
            }
        tied = [[name.partition("/")[0] for name in tie.groups] for tie in find_ties(voices, "", space).ties]
        counted = [person for person, divisions in dealt.items() if turn < len(divisions)]
        counts["same"] += len(counted)
        counts["same tied"] += sum([person, person] in tied for person in counted)
        # Only pairs with a reported person, since the distractors are among those that a space is fitted on.
        counts["different"] += 2 * len(dealt) * (len(dealt) - 1 + len(others))
        counts["different tied"] += sum(a != b and (a in dealt or b in dealt) for a, b in tied)
    return counts


def trials(people: Mapping[str, Chapters], kind: str) -> Iterator[tuple[str, Counter[str]]]:
    whole = {
        person: voice_of([voiceprint for files in chapters for voiceprint in files])
        for person, chapters in people.items()
    }
    reported = sorted(person for person, chapters in people.items() if sum(map(len, chapters)) > 1)
    rng = np.random.default_rng(0)
    for fold in (reported[number::FOLDS] for number in range(FOLDS)):
        dealt = {person: divisions for person in fold if (divisions := deals(people[person], kind))}
        rest = {person: voice for person, voice in whole.items() if person not in dealt}
        unseen = VoiceSpace.fit([voice for person, voice in rest.items() if person not in fold])
        yield "all, fitted on other people", count_ties(dealt, rest, unseen)
        yield "all, as a build does", count_ties(dealt, rest, None)
        for _ in range(DRAWS):
            others = {str(name): whole[name] for name in rng.permutation(sorted(rest))[: 40 - 2 * len(dealt)]}
            apart = VoiceSpace.fit([voice for person, voice in others.items() if person not in fold])
            yield "40 names, fitted on the others of them", count_ties(dealt, others, apart)
            yield "40 names, as a build does", count_ties(dealt, others, None)
            few = {str(name): dealt[name] for name in rng.permutation(sorted(dealt))[:2]}
            besides = {str(name): whole[name] for name in rng.permutation(sorted(set(reported) - set(fold)))[:4]}
            yield TOO_FEW, count_ties(few, besides, None)


def time_many(people: Mapping[str, Chapters]) -> bool:
    """Made-up speakers, each as many real voiceprints as a build would take, shifted by a vector of their own."""
    pieces = Voice.of_voiceprints(
        voiceprint for chapters in people.values() for files in chapters for voiceprint in files
    )
    rng = np.random.default_rng(0)
    tracemalloc.start()
    voices = {}
    for number in range(MANY_SPEAKERS):
        rows = rng.integers(len(pieces.seconds), size=2 * MOST_VOICEPRINTS)
        shift = rng.normal(size=int(pieces.vectors.shape[1])).astype(np.float16)
        voices[str(number)] = Voice(pieces.seconds[rows], pieces.vectors[rows] + shift)
    started = time.perf_counter()
    find_ties(voices, "")
    seconds, peak_bytes = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{MANY_SPEAKERS:,} speakers: {seconds:.1f} s, and at most {peak_bytes / 1e9:.2f} GB with their voiceprints")
    return seconds < MOST_SECONDS and peak_bytes < MOST_BYTES


def judge(people: Mapping[str, Chapters]) -> bool:
    passed = True
    for kind, least in LEAST_TIED.items():
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for setting, counts in trials(people, kind):
            totals[setting] += counts
        for setting, total in totals.items():
            true, false = total["same tied"] / total["same"], total["different tied"] / total["different"]
            is_met = (true >= least or setting == TOO_FEW) and false < MOST_FALSE
            passed &= is_met
            print(
                f"{kind}; {setting}: tied {true:.1%} of {total['same']:,} pairs of one person, and {false:.3%} of "
                f"{total['different']:,} pairs of two{'' if is_met else '  FAILED'}"
            )
    return passed


def main(corpus: Path) -> bool:
    people = read_people(Path(corpus))
    return judge(people) & time_many(people)


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1])) else 1)
