"""How well voices are tied, matched between datasets and screened, and what 100,000 speakers cost.

    python benchmarks/curation_voices.py CAMPPLUS CACHE FOLDER...

Each FOLDER holds <person>/<chapter or emotion>/, as a corpus's speech and acted-24k do. CAMPPLUS is a folder of real
weights, and CACHE keeps their embeddings. Every other person is reported. The bars were chosen on the rest, whom
`--tuning` shows instead. Exits with 1 if a target is missed.
"""

import argparse
import math
import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from voice_corpus import RATE, File, Sessions, list_files, read_people

from noisemill.manifests.duplicates.other_voices import find_other_voices
from noisemill.manifests.duplicates.voiceprints import SPECTRUM, Voice, encoder_method, stretches_wanted
from noisemill.manifests.duplicates.voices import find_ties, match_voices
from noisemill.manifests.recordings import SourceRecording
from noisemill.manifests.splits.splitting import make_splits
from noisemill.pipeline.building.sources.voice_ties import MOST_RECORDINGS, MOST_SEGMENTS
from noisemill.recipes.schema import Recipe

DRAWS, PLANTED_SHARE, RARE_SHARE = 100, 0.05, 0.05
LEAST_TOGETHER, MOST_TIED, LEAST_NAMED, MOST_NAMED = 0.98, 0.001, 0.95, 0.005
MANY_SPEAKERS, MOST_SECONDS, MOST_BYTES = 100_000, 300, 4e9
STRANGERS = 3000  # On each side.

People = Mapping[str, Sessions]
Names = dict[str, list[File]]  # As `person/number`.


def has_several(sessions: Sessions) -> bool:
    return sum(map(len, sessions)) > 1


def person_of(name: str) -> str:
    return name.partition("/")[0]


def voiceprints(
    files: Sequence[File], method: str, with_narrow: bool = True, most: int | None = MOST_SEGMENTS
) -> list[bytes]:
    """Those that a build would take."""
    if method == SPECTRUM:
        return [file.spectrum for file in files[:MOST_RECORDINGS]]
    wanted = zip(files, stretches_wanted(len(files[:most]), with_narrow), strict=False)
    return [b"".join(file.stretches.get(stretch, b"") for stretch in stretches) for file, stretches in wanted]


def deal(people: People, rng: np.random.Generator, by_telephone: bool, one_session: bool = False) -> Names:
    """Two to eight names for each person of several files. Names take turns at the sessions, and share no file."""
    names = {}
    for person, sessions in people.items():
        sessions = [max(sessions, key=len)] if one_session else [sessions[n] for n in rng.permutation(len(sessions))]
        count = (6 if one_session else rng.integers(2, 9)) if has_several(sessions) else 1
        bands = np.roll(["wide", "telephone" if by_telephone else "wide"] * 4, rng.integers(2))[:count]
        for number, band in enumerate(rng.permutation(bands)):
            turn, session = divmod(number, len(sessions))
            files = sessions[session][turn :: len(range(session, count, len(sessions)))]
            if files:
                names[f"{person}/{number}"] = [files[n][band] for n in rng.permutation(len(files))]
    return names


def count_ties(names: Names, method: str, seed: int) -> Counter[str]:
    ties = find_ties({name: Voice.of(voiceprints(files, method), method) for name, files in names.items()}, method).ties
    sources = [{"name": role, "role": role, "corpus": "folder", "path": role} for role in ("speech", "noise")]

    def clips(source: str, counts: Mapping[str, int]) -> list[SourceRecording]:
        return [
            SourceRecording(source, f"{group}/{n}", 0, group, "", f"{group}/{n}", 0, RATE, 0, 5 * RATE)
            for group, count in counts.items()
            for n in range(count)
        ]

    speech, noise = (
        clips("speech", {name: len(files) for name, files in names.items()}),
        clips("noise", dict.fromkeys("abc", 1)),
    )
    recipe = Recipe.model_validate({"sources": sources, "seed": seed})
    splits = make_splits({"speaker": speech, "noise": noise, "room": []}, recipe, ties=ties).splits
    split_of = {name: split.name for split in splits for name in split.groups["speaker"]}
    chains, by_person = DisjointSet(names), defaultdict(list)
    for tie in ties:
        chains.merge(*tie.groups)
    for name in names:
        by_person[person_of(name)].append(name)
    several = [aliases for aliases in by_person.values() if len(aliases) > 1]
    return Counter(
        people=len(several),
        chained=sum(len({chains[name] for name in aliases}) == 1 for aliases in several),
        together=sum(len({split_of[name] for name in aliases}) == 1 for aliases in several),
        strangers=math.comb(len(by_person), 2),
        tied=len({pair for chain in chains.subsets() for pair in combinations(sorted(set(map(person_of, chain))), 2)}),
    )


def judge_ties(people: People, method: str) -> Iterator[bool]:
    """Strangers count as tied wherever one chain holds a name of each."""
    several = {person: sessions for person, sessions in people.items() if has_several(sessions)}
    for label, crowd, measure, options, is_gated in (
        ("encoder, half by telephone", people, method, (True,), True),
        ("encoder, none by telephone", people, method, (False,), True),
        ("encoder, half by telephone, only the people of several names", several, method, (True,), False),
        ("spectrum, one session in six names", people, SPECTRUM, (False, True), False),
        ("spectrum, none by telephone", people, SPECTRUM, (False,), False),
        ("spectrum, half by telephone", people, SPECTRUM, (True,), False),
    ):
        draws = (count_ties(deal(crowd, np.random.default_rng(seed), *options), measure, seed) for seed in range(DRAWS))
        total = sum(draws, Counter[str]())
        together, tied = total["together"] / total["people"], total["tied"] / total["strangers"]
        print(
            f"{label}: of {total['people']:,} people, {together:.1%} in one split and "
            f"{total['chained'] / total['people']:.1%} in one chain; "
            f"{tied:.3%} of {total['strangers']:,} strangers' pairs tied"
        )
        yield not is_gated or (together >= LEAST_TOGETHER and tied < MOST_TIED)


def judge_screen(people: People, method: str) -> bool:
    """Each planted file is of a person drawn at random, from those who have folders."""
    folders = {person: [file["wide"] for files in sessions for file in files] for person, sessions in people.items()}
    several, rng, total = (
        [person for person in folders if len(folders[person]) > 1],
        np.random.default_rng(0),
        Counter[str](),
    )
    for _ in range(DRAWS):
        groups = {person: list(files) for person, files in folders.items()}
        for person in several:
            for other in rng.choice(
                [name for name in several if name != person], math.ceil(PLANTED_SHARE * len(folders[person]))
            ):
                groups[person].append(folders[other][rng.integers(len(folders[other]))])
        flags = find_other_voices(
            {name: voiceprints(files, method, False, None) for name, files in groups.items()}, method
        )
        for person in several:
            right, planted = np.split(flags[person], [len(folders[person])])
            total.update(right=len(right), wronged=right.sum(), planted=len(planted), named=planted.sum())
    named, wronged = total["named"] / total["planted"], total["wronged"] / total["right"]
    print(
        f"screen: {named:.1%} of {total['planted']:,} planted files named, "
        f"and {wronged:.2%} of {total['right'] // DRAWS:,} right ones"
    )
    return named >= LEAST_NAMED and wronged < MOST_NAMED


def made_up_strangers(names: Names, method: str, rng: np.random.Generator) -> list[list[bytes]]:
    """Their means are drawn with the covariance of the real people's, and stray as a real person's pieces do."""
    voices = [Voice.of(voiceprints(files, method), method) for files in names.values()]
    means = np.stack([voice.mean for voice in voices])
    centre, strangers = means.mean(axis=0), []
    for number in rng.integers(len(voices), size=2 * STRANGERS):
        mean, voice = centre + rng.normal(size=len(means)) @ (means - centre) / len(means) ** 0.5, voices[number]
        pieces = np.column_stack([voice.seconds, voice.vectors - voice.mean + mean])
        strangers.append([pieces.astype("<f2").tobytes()])
    return strangers


def judge_matches(people: People, method: str) -> bool:
    total, rng = Counter[str](), np.random.default_rng(0)
    for draw in range(DRAWS):
        names = deal(people, rng, by_telephone=draw % 3 == 1)
        for person, sessions in people.items():  # Strangers are most alike on a line that few others use.
            if draw % 3 == 2 and not has_several(sessions) and rng.random() < RARE_SHARE:
                names[f"{person}/0"] = [sessions[0][0]["telephone"]]
        sides: list[dict[str, list[bytes]]] = [{}, {}]
        for name, files in names.items():
            sides[rng.integers(2) if name.endswith("/0") else int(name[-1]) % 2][name] = voiceprints(files, method)
        matches = [
            (person_of(match.ours), person_of(match.theirs), match.is_sure)
            for match in match_voices(sides[0], sides[1], method)
        ]
        total.update(
            shared=len(set(map(person_of, sides[0])) & set(map(person_of, sides[1]))),
            found=len({a for a, b, _ in matches if a == b}),
            sure=len({a for a, b, is_sure in matches if a == b and is_sure}),
            pairs=sum(person_of(a) != person_of(b) for a in sides[0] for b in sides[1]),
            wrong=sum(a != b and is_sure for a, b, is_sure in matches),
        )
    whole = {person: [file["wide"] for files in sessions for file in files] for person, sessions in people.items()}
    strangers = made_up_strangers(whole, method, rng)
    ours, theirs = ({str(n): data for n, data in enumerate(strangers[side::2])} for side in range(2))
    made_up = match_voices(ours, theirs, method)
    wrong = sum(match.is_sure for match in made_up)
    print(
        f"between datasets, {method.partition('-')[0]}: of {total['shared']} shared people, "
        f"{total['found'] / total['shared']:.1%} matched and {total['sure'] / total['shared']:.1%} surely; "
        f"{total['wrong']} of {total['pairs']:,} strangers' pairs sure; "
        f"between {STRANGERS:,} made-up strangers a side, {wrong} sure and {len(made_up) - wrong} doubts"
    )
    return not (total["wrong"] or wrong)


def time_many() -> bool:
    """On one thread unless the environment allows more. One speaker in ten has a second name."""
    rng, method, people = np.random.default_rng(0), encoder_method("made", "up", 192), MANY_SPEAKERS * 10 // 11
    centres, strays = rng.normal(size=(people, 192)).astype("f2"), rng.normal(size=(10_000, 192)).astype("f2")
    count = MOST_SEGMENTS + 2
    voices = {
        f"{number % people}/{number}": Voice(
            np.full(count, 3.0), centres[number % people] + strays[rng.integers(10_000, size=count)]
        )
        for number in range(MANY_SPEAKERS)
    }
    started = time.process_time()
    ties = find_ties(voices, method).ties
    seconds, peak_bytes = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    true = sum(person_of(tie.groups[0]) == person_of(tie.groups[1]) for tie in ties)
    print(
        f"{MANY_SPEAKERS:,} speakers: {seconds:.0f} s of CPU and {peak_bytes / 1e9:.2f} GB; "
        f"{true:,} of {MANY_SPEAKERS - people:,} true ties, and {len(ties) - true:,} others"
    )
    return seconds < MOST_SECONDS and peak_bytes < MOST_BYTES and true == MANY_SPEAKERS - people


def half_of(people: People, is_tuning: bool) -> People:
    """Every other one of each kind: readers of one file, readers of several, and actors."""
    ordered = sorted(people, key=lambda person: (has_several(people[person]), person))
    return {person: people[person] for person in ordered[is_tuning::2]}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    everyone, method = read_people(list_files(arguments.folders), arguments.model, arguments.cache)
    people = half_of(everyone, arguments.tuning)
    passed = [*judge_ties(people, method), judge_screen(people, method)]
    passed += [judge_matches(people, measure) for measure in (method, SPECTRUM)]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # Whose peak memory is its own.
        return pool.submit(time_many).result() and all(passed)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
