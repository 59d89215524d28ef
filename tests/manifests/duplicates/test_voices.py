"""One person under two names is tied, and strangers seldom are."""

from collections import Counter

import numpy as np
import pytest

from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.duplicates.voiceprints import voiceprint
from noisemill.manifests.duplicates.voices import MOST_TIES_PER_SPEAKER, Voice, find_ties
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
    return {tie.groups for tie in find_ties(voices, "made up").ties}


def twins(count):
    return {(f"a:{n:03d}", f"b:{n:03d}") for n in range(count)}


@pytest.mark.parametrize(("count", "twice"), [(12, 12), (35, 5), (300, 20)])
def test_two_names_of_one_person_are_tied_and_few_others(count, twice):
    voices = people(count, twice)
    ties = find_ties(voices, "made up")
    found, scores = {tie.groups for tie in ties.ties}, [tie.score for tie in ties.ties]
    assert twins(twice) <= found and not ties.is_cautious and ties.speakers == count + twice
    assert len(found) - twice < min(0.01 * len(voices) * (len(voices) - 1) / 2, len(voices) / 2)
    assert scores == sorted(scores, reverse=True)


def test_neither_the_order_of_speakers_nor_the_size_of_a_block_matters(monkeypatch):
    voices = people(60, 10)
    expected = find_ties(voices, "")
    monkeypatch.setattr("noisemill.manifests.duplicates.voices.COSINES_PER_BLOCK", 500)
    assert find_ties(dict(reversed(voices.items())), "") == expected


def test_a_voice_that_is_like_many_has_few_ties():
    voices = people(60)
    voices |= {f"b:{n}": Voice(voices["a:000"].seconds, voices["a:000"].vectors + n / 100) for n in range(12)}
    assert max(Counter(name for pair in pairs(voices) for name in pair).values()) == MOST_TIES_PER_SPEAKER


@pytest.mark.parametrize("seed", range(5))
def test_among_few_only_what_is_beyond_doubt_is_tied(seed):
    voices = people(7, 1, pieces=20, seed=seed)
    assert find_ties(voices, "").is_cautious and pairs(voices) == twins(1)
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
        return Voice.of_voiceprints([voiceprint(audio.astype(np.float32), rate)]).mean

    audio = voice(5, 1)
    other = np.abs(mean(voice(5, 2)) - mean(audio)).mean()
    for same in (mean(audio / 100), mean(audio + 0.1), mean(resample(audio.astype(np.float32), RATE, 44100), 44100)):
        assert np.abs(same - mean(audio)).mean() < other / 10
    assert np.isfinite(mean(voice(5, 1, 8000), 8000)).all()
    assert voiceprint(np.zeros(5 * RATE, np.float32), RATE) == voiceprint(audio[:100], RATE) == b""
    assert len(voiceprint(np.tile(audio, 20), RATE)) == len(voiceprint(audio, RATE))
