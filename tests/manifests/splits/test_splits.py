import random
from itertools import combinations

import numpy as np
import pytest

from noisemill.common.errors import UserError
from support import made_up_clips, made_up_recipe, split_up


def groups(splits, kind):
    return {split.name: set(split.groups[kind]) for split in splits}


@pytest.mark.parametrize("seed", range(25))
def test_every_group_is_in_one_split_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    clips = made_up_clips(rng.integers(6, 30), rng.integers(3, 12), rng.integers(3, 12), seed)
    recipe = made_up_recipe(seed=seed)
    splits = split_up(clips, recipe)
    for kind, need in (("speaker", 2), ("noise", 1), ("room", 1)):
        by_split = list(groups(splits, kind).values())
        assert all(len(names) >= need for names in by_split)
        assert not any(first & second for first, second in combinations(by_split, 2))
        assert set.union(*by_split) == {clip.group for clip in clips[kind]}
    for by_split in clips.values():
        random.Random(seed).shuffle(by_split)
    assert split_up(clips, recipe) == splits


@pytest.mark.parametrize("seed", range(5))
def test_fractions_are_of_speech_duration(seed):
    splits = split_up(made_up_clips(100, 50, 50, seed), made_up_recipe(seed=seed))
    seconds = {split.name: sum(clip.duration_s for speaker in split.speakers for clip in speaker) for split in splits}
    shares = {name: split_s / sum(seconds.values()) for name, split_s in seconds.items()}
    assert shares == pytest.approx({"train": 0.8, "valid": 0.1, "test": 0.1}, abs=0.01)
    assert {split.name: len(split.rooms) for split in splits} == {"train": 40, "valid": 5, "test": 5}


def test_the_seed_changes_the_split():
    clips = made_up_clips(40, 9, 9)
    assert split_up(clips, made_up_recipe(seed=1)) != split_up(clips, made_up_recipe(seed=2))


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ((5, 3, 3), "need 6 speaker groups: 2 each, so that samples have negatives. The sources have 5"),
        ((6, 2, 3), "need 3 noise groups: 1 each. The sources have 2"),
        ((6, 3, 1), "need 3 room groups"),
    ],
)
def test_too_few_groups(counts, message):
    with pytest.raises(UserError, match=message):
        split_up(made_up_clips(*counts), made_up_recipe())


def test_without_negatives_one_speaker_fills_a_split():
    splits = split_up(made_up_clips(3, 3, 3), made_up_recipe(embeddings={"speaker": None}))
    assert [len(split.speakers) for split in splits] == [1, 1, 1]


def test_pins():
    clips, pinned = made_up_clips(9, 4, 4), ["speaker:0", "speaker:1", "speaker:2"]
    keys = {"fractions": {"train": 1, "valid": 0, "test": 0}, "pin": {"test": [*pinned, "noise:3"]}}
    splits = split_up(clips, made_up_recipe(splits=keys))
    assert groups(splits, "speaker")["test"] == set(pinned)
    assert groups(splits, "noise") == {"train": {"noise:0", "noise:1", "noise:2"}, "test": {"noise:3"}}
    with pytest.raises(UserError, match=r"splits\.pin\.test: .* group 7\. .* closest is speaker:7"):
        split_up(clips, made_up_recipe(splits={"pin": {"test": ["7"]}}))
    with pytest.raises(UserError, match=r"need 5 noise groups.*counting splits\.pin"):
        split_up(clips, made_up_recipe(splits={"pin": {"test": ["noise:0", "noise:1", "noise:2"]}}))


def test_shared_kinds():
    splits = split_up(made_up_clips(8, 2, 1), made_up_recipe(splits={"disjoint": ["speaker"]}))
    assert all(len(split.noises) == 2 and len(split.rooms) == 1 for split in splits)


def test_shared_speakers_still_share_no_recording():
    clips = made_up_clips(5, 3, 3)
    splits = split_up(clips, made_up_recipe(splits={"disjoint": ["noise", "room"]}))
    paths = [clip.path for split in splits for speaker in split.speakers for clip in speaker]
    assert sorted(paths) == sorted(clip.path for clip in clips["speaker"])
    assert all(len(split.speakers) >= 2 for split in splits)
