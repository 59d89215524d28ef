"""One person under two names is tied, and strangers seldom are."""

import math

import numpy as np
import pytest
from scipy.cluster.hierarchy import DisjointSet

from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.duplicates.voiceprints import SPECTRUM, Voice, encoder_method, stretches_to_embed, voiceprint
from noisemill.manifests.duplicates.voices import find_ties, match_voices
from support import RATE, voice


def people(count, twice=0, pieces=6, seed=0):
    """A few directions vary far more within a speaker than between speakers, as what is said does."""
    rng = np.random.default_rng(seed)
    centres, content = rng.normal(size=(count, 96)), rng.normal(size=(4, 96))

    def voice_of(person):
        strays = 2 * rng.normal(size=(pieces, 4)) @ content + 0.5 * rng.normal(size=(pieces, 96))
        return Voice(np.full(pieces, 4.0), centres[person] + strays)

    return {f"{side}:{n:03d}": voice_of(n) for side, size in (("a", count), ("b", twice)) for n in range(size)}


def pairs(voices):
    return {tie.groups for tie in find_ties(voices, SPECTRUM).ties}


def twins(count):
    return {(f"a:{n:03d}", f"b:{n:03d}") for n in range(count)}


@pytest.mark.parametrize(("count", "twice"), [(12, 12), (35, 5), (300, 20)])
def test_two_names_of_one_person_are_tied_and_few_others(count, twice):
    voices = people(count, twice)
    ties = find_ties(voices, SPECTRUM)
    found, scores = {tie.groups for tie in ties.ties}, [tie.score for tie in ties.ties]
    assert twins(twice) <= found and not ties.is_cautious and ties.speakers == count + twice
    assert len(found) - twice < min(0.01 * len(voices) * (len(voices) - 1) / 2, len(voices) / 2)
    assert scores == sorted(scores, reverse=True)


def test_neither_the_order_of_speakers_nor_the_size_of_a_block_matters(monkeypatch):
    voices = people(60, 10)
    expected = find_ties(voices, SPECTRUM)
    monkeypatch.setattr("noisemill.manifests.duplicates.voices.COSINES_PER_BLOCK", 500)
    assert find_ties(dict(reversed(voices.items())), SPECTRUM) == expected


def named(counts, seed, width=192, day=0.0, size=8):
    """Voiceprints by `person/number`, for people with these numbers of names, recorded on two days."""
    rng, names = np.random.default_rng(seed), {}
    for person, count in enumerate(counts):
        days = rng.normal(size=width) + day * rng.normal(size=(2, width))
        for number in range(count):
            pieces = np.column_stack([np.full(size, 3), days[number % 2] + 0.7 * rng.normal(size=(size, width))])
            names[f"{person}/{number}"] = [piece.astype("<f2").tobytes() for piece in pieces]
    return names


def person_of(name):
    return name.partition("/")[0]


ENCODER = encoder_method("made", "up", 192)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", [SPECTRUM, ENCODER])
def test_any_number_of_names_hold_together_though_those_of_one_day_are_nearer(method, seed):
    names = named([70, 12, 8, 6, 3, 2] + [1] * 150, seed, day=0.6)
    ties, chains = (
        find_ties({name: Voice.of(data, method) for name, data in names.items()}, method).ties,
        DisjointSet(names),
    )
    for tie in ties:
        chains.merge(*tie.groups)
    assert all(chains.connected(name, f"{person_of(name)}/0") for name in names)
    firm = {tie.groups for tie in ties if tie.is_firm}
    assert all(person_of(first) == person_of(second) for first, second in firm)
    assert {("2/0", "2/2"), ("2/0", "2/4"), ("2/0", "2/6")} <= firm and len(firm) < math.comb(70, 2)


@pytest.mark.parametrize("counts", [[2, 2, 1, 1, 1, 1], [2] * 5 + [1] * 300])
@pytest.mark.parametrize(("method", "width"), [(SPECTRUM, 192), (encoder_method("made", "up", 512), 512)])
def test_between_two_sets_the_shared_people_are_sure_and_no_stranger_is(method, width, counts):
    names = named(counts, 0, width, size=32)
    theirs = {name: names.pop(name) for name in list(names) if name.endswith("/1") or int(person_of(name)) % 7 == 5}
    matches = match_voices(names | {"silent": [b""]}, theirs, method)
    shared = {(f"{person}/0", f"{person}/1") for person in range(counts.count(2))}
    assert {(match.ours, match.theirs) for match in matches if match.is_sure} == shared
    assert all(match.ours in names and match.theirs in theirs for match in matches)
    assert match_voices(names, {}, method) == []


def test_a_checkpoint_whose_cosines_are_all_high_gives_the_same_ties():
    voices = {name: Voice.of(data, ENCODER) for name, data in named([3] * 10 + [1] * 30, 0, day=0.6).items()}
    crowded = {name: Voice(voice.seconds, voice.vectors.astype(float) / 10 + 1) for name, voice in voices.items()}
    assert find_ties(crowded, ENCODER).ties == find_ties(voices, ENCODER).ties != ()


def test_an_encoder_hears_the_fullest_seconds_at_one_length_and_level():
    audio = np.concatenate([np.zeros(4 * RATE), voice(3, 1), np.zeros(RATE)])
    first, second = stretches_to_embed(audio, RATE)
    [short] = stretches_to_embed(voice(1, 1) / 100, RATE)
    assert len(first) == len(second) == len(short) == 3 * RATE and np.abs(short).max() == np.abs(first).max()
    assert np.abs(first).mean() == pytest.approx(np.abs(stretches_to_embed(voice(3, 1), RATE)[0]).mean(), rel=0.02)
    assert second.std() == 0


@pytest.mark.parametrize("seed", range(5))
def test_among_few_only_what_is_beyond_doubt_is_tied(seed):
    voices = people(7, 1, pieces=20, seed=seed)
    assert find_ties(voices, SPECTRUM).is_cautious and pairs(voices) == twins(1)
    brief = {name: Voice(voice.seconds / 10, voice.vectors) for name, voice in voices.items()}
    assert not pairs(brief)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 2, 3, 25])
@pytest.mark.parametrize("pieces", [0, 1, 5])
def test_voices_that_nothing_tells_apart_are_not_tied(count, pieces):
    assert not pairs({str(n): Voice(np.full(pieces, 4.0), np.ones((pieces, 8))) for n in range(count)})


@pytest.mark.filterwarnings("error")
def test_a_voiceprint_ignores_level_offset_and_rate_and_needs_sound():
    def mean(audio, rate=RATE):
        return Voice.of([voiceprint(audio.astype(np.float32), rate)], SPECTRUM).mean

    audio = voice(5, 1)
    other = np.abs(mean(voice(5, 2)) - mean(audio)).mean()
    for same in (mean(audio / 100), mean(audio + 0.1), mean(resample(audio.astype(np.float32), RATE, 44100), 44100)):
        assert np.abs(same - mean(audio)).mean() < other / 10
    assert np.isfinite(mean(voice(5, 1, 8000), 8000)).all()
    assert voiceprint(np.zeros(5 * RATE, np.float32), RATE) == voiceprint(audio[:100], RATE) == b""
    assert len(voiceprint(np.tile(audio, 20), RATE)) == len(voiceprint(audio, RATE))
