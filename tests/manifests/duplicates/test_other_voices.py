"""Speech that is not its group's voice is found, whatever the checkpoint, and nothing else is."""

import numpy as np
import pytest

from noisemill.manifests.duplicates.other_voices import find_other_voices, is_several_people
from noisemill.manifests.duplicates.voiceprints import embedded_piece, encoder_method

METHOD = encoder_method("made", "up", 128)


def flagged(groups, seed=0, shared=0.0, personal=1.0):
    """`groups` list who speaks in each segment, with None for silence. `shared` is in every voice."""
    rng = np.random.default_rng(seed)
    people = personal * rng.normal(size=(30, 128)) + shared * rng.normal(size=128)
    voiceprints = {
        group: [b"" if who is None else embedded_piece(3, people[who] + 0.7 * rng.normal(size=128)) for who in speakers]
        for group, speakers in groups.items()
    }
    return find_other_voices(voiceprints, METHOD)


PLAIN = {f"p{person}": [person] * 6 for person in range(8)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shared", [0, 3])
def test_strays_are_found_and_a_crowd_keeps_its_main_voice(seed, shared):
    crowd = [who for who in range(10, 18) for _ in range(40)] + [13] * 40
    groups = PLAIN | {"stray": [1, 8, 8, None, 8, 8], "crowd": crowd, "two": [9, 20], "silent": [None] * 3}
    flags = flagged(groups, seed, shared)
    assert flags.pop("stray").tolist() == [True] + [False] * 5
    is_main, in_crowd = np.equal(crowd, 13), flags.pop("crowd")
    assert not in_crowd[is_main].any() and in_crowd[~is_main].mean() > 0.95 and is_several_people(in_crowd)
    assert not any(map(np.any, flags.values())) and not is_several_people(np.array([True] + [False] * 3))


def test_a_group_in_which_nobody_speaks_twice_is_several_people():
    assert is_several_people(flagged(PLAIN | {"all": list(range(10, 30))})["all"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("groups", [{}, {"alone": [0, 0, 0, 1]}, {"a": [0], "b": [1]}, {"a": [None], "b": []}])
def test_without_a_measure_of_strangers_and_of_one_person_nothing_is_found(groups):
    assert not any(map(np.any, flagged(groups).values()))


def test_an_encoder_that_tells_nobody_apart_finds_nothing():
    assert not any(map(np.any, flagged(PLAIN | {"stray": [1, 8, 8, 8]}, personal=0.1).values()))
