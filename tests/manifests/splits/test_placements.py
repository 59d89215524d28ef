"""Splits with joined groups, official test sets, hours and an earlier dataset. No audio is read."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.manifests.clips import sample_key
from noisemill.manifests.records import Join
from noisemill.manifests.splits.placements import EarlierSplits, PreviousAssignment
from noisemill.manifests.splits.splitting import make_splits
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.recipes.corpora.base import Pair
from support import RATE, made_up_clips, made_up_recipe, source, split_up


def assignments(splits):
    found = defaultdict(set)
    for split in splits:
        for group in chain(*split.groups.values()):
            found[group].add(split.name)
    return found


def copy_of(first, second):
    return Join((first, second), "copy", (f"{first}/a.wav", f"{second}/b.wav"))


def as_pair(clip, *noises, test_set=None, **changes):
    clip = replace(clip, source="pairs", **changes)
    return replace(clip, pair=Pair("clean", test_set, noises), reference=clip)


def hours(split, of=None):
    return sum(clip.copies * clip.duration_s for clip in split.segments if of in (None, clip.source)) / 3600


def two_sources(first, second, **keys):
    clips = made_up_clips(60, 6, 6)
    clips["speaker"] = [replace(clip, source="b" if clip.group.endswith("0") else "a") for clip in clips["speaker"]]
    sources = [source("a", "speech", **first), source("b", "speech", **second), source("noise"), source("rir")]
    return clips, made_up_recipe(sources=sources, **keys)


@pytest.mark.parametrize("seed", range(20))
def test_joined_groups_share_a_split_and_are_never_each_others_negatives(seed):
    rng, clips, recipe = np.random.default_rng(seed), made_up_clips(30, 20, 20, seed), made_up_recipe(seed=seed)
    groups = sorted({clip.group for kind_clips in clips.values() for clip in kind_clips})
    joins = [copy_of(*map(str, rng.choice(groups, 2, replace=False))) for _ in range(12)]
    splits = split_up(clips, recipe, joins)
    found = assignments(splits)
    assert found.keys() == set(groups) and all(len(names) == 1 for names in found.values())
    assert all(found[join.groups[0]] == found[join.groups[1]] for join in joins)
    planner = SplitPlanner(splits[0], recipe)
    drawn = {
        frozenset((sample.speech.group, n.speaker))
        for sample in planner.plan(planner.shards()[0])
        for n in sample.negatives
    }
    assert not drawn & {frozenset(join.groups) for join in joins}


def test_pins_that_conflict_with_a_join_name_every_file_between_them():
    joins = [copy_of("speaker:1", "speaker:5"), Join(("speaker:5", "speaker:2"), "declared")]
    recipe = made_up_recipe(splits={"pin": {"train": ["speaker:1"], "test": ["speaker:2"]}})
    message = (
        r"speaker:1/a\.wav and speaker:5/b\.wav hold the same recording; splits\.same joins speaker:5 and speaker:2"
    )
    with pytest.raises(UserError, match=message):
        split_up(made_up_clips(12, 3, 3), recipe, joins)
    with pytest.raises(UserError, match=r"splits\.same\.0: .* speaker:99\."):
        split_up(made_up_clips(12, 3, 3), made_up_recipe(splits={"same": [["speaker:1", "speaker:99"]]}))


@pytest.mark.parametrize("disjoint", [["speaker", "noise", "room"], ["speaker", "room"]])
def test_noise_recorded_in_a_room_stays_with_it(disjoint):
    clips = made_up_clips(9, 12, 9)
    clips["noise"] = [
        replace(clip, group=f"room:{clip.group[-1]}") if clip.group < "noise:5" else clip for clip in clips["noise"]
    ]
    assert all(
        len(names) == 1
        for group, names in assignments(split_up(clips, made_up_recipe(splits={"disjoint": disjoint}))).items()
        if "room" in group
    )


def test_copies_share_a_split_where_speakers_may_not():
    clips = made_up_clips(6, 3, 3)
    files = [
        (a.name, b.name)
        for a, b in zip(clips["speaker"][::2], clips["speaker"][1::2], strict=False)
        if a.group == b.group
    ]
    joins = [Join(("speaker:0", "speaker:0"), "copy", pair) for pair in files]
    recipe = made_up_recipe(splits={"disjoint": ["noise"], "fractions": {"train": 0.5, "test": 0.5}})
    where = {clip.name: split.name for split in split_up(clips, recipe, joins) for clip in split.segments}
    assert len(files) > 5 and all(where[first] == where[second] for first, second in files)


@pytest.mark.parametrize("disjoint", [["speaker", "noise", "room"], []])
def test_whatever_a_test_set_holds_is_kept_out(disjoint):
    clips = made_up_clips(12, 8, 3)
    tested = as_pair(clips["speaker"][0], "noise:1", test_set="official")
    clips["speaker"] += [
        tested,
        as_pair(tested, "noise:1", path="x", group="speaker:7"),
        as_pair(tested, "noise:2", path="y", group="speaker:8"),
    ]
    joins, recipe = [copy_of("speaker:0", "speaker:3")], made_up_recipe(splits={"disjoint": disjoint})
    result = make_splits(clips, recipe, joins, {"noise:2", "speaker:4"})
    found = assignments(result.splits)
    assert found["speaker:0"] == found["noise:1"] == {"official"}
    assert not found["speaker:3"] and not found["speaker:4"]
    used = {
        clip.name for split in result.splits for group_clips in (*split.speakers, *split.noises) for clip in group_clips
    }
    # A group that a test set only may hold does not cost the corpus its own training pairs.
    assert "pairs/y" in used and not any(name.startswith("noise/2/") for name in used)
    assert {"pairs/x", "noise/1/0", "speaker/3/0"} <= set(result.left_out["in_test_set"])
    with pytest.raises(UserError, match=r"speaker:3 is kept for an official test set \(speaker:0/a\.wav and"):
        make_splits(clips, made_up_recipe(splits={"pin": {"train": ["speaker:3"]}}), joins)


@pytest.mark.parametrize("seed", range(5))
def test_training_pairs_their_noise_and_unknown_speakers_go_to_training(seed):
    clips = made_up_clips(12, 5, 3)
    changes = {
        "speaker:0": lambda clip: as_pair(clip, "noise:1"),
        "speaker:1": lambda clip: replace(clip, train_only=True),
    }
    clips["speaker"] = [changes.get(clip.group, lambda same: same)(clip) for clip in clips["speaker"]]
    found = assignments(split_up(clips, made_up_recipe(seed=seed, splits={"fractions": {"train": 0.5, "test": 0.5}})))
    assert found["speaker:0"] == found["speaker:1"] == found["noise:1"] == {"train"}
    with pytest.raises(UserError, match=r"take noise out of splits\.disjoint"):
        split_up(clips, made_up_recipe(splits={"pin": {"test": ["speaker:0"]}}))


def test_a_noise_that_is_there_twice_is_used_once():
    clips = made_up_clips(6, 3, 3)
    clips["noise"].append(replace(clips["noise"][0], source="other"))
    assert make_splits(clips, made_up_recipe()).left_out["duplicate"] == ["other/0/0"]


def test_hours_by_source_and_split():
    clips, recipe = two_sources(
        {"hours": 0.5}, {"hours": {"train": 9, "test": 0.01}}, mix={"copies": 2}, splits={"hours": {"valid": 0.02}}
    )
    result = make_splits(clips, recipe)
    train, test, valid = result.splits
    assert 0.45 < sum(hours(split, "a") for split in result.splits) <= 0.5
    assert 0.008 < hours(test, "b") <= 0.01 and hours(valid, "b") == 0 < hours(train, "b")
    assert 0.018 < hours(valid) <= 0.02
    assert result.hours["b.hours.train"] == {"asked": 9, "given": pytest.approx(hours(train, "b"), abs=1e-6)}
    used = {clip.name for split in result.splits for clip in split.segments}
    assert result.left_out["over_hours"] == sorted({clip.name for clip in clips["speaker"]} - used) != []
    assert len(train.speakers) == len(
        split_up(clips, two_sources({}, {"hours": {"train": 9, "test": 9}})[1])[0].speakers
    )


def test_a_noise_that_splits_share_counts_once_towards_its_sources_hours():
    sources = [source("speech"), source("noise", hours=0.1), source("rir")]
    result = make_splits(made_up_clips(9, 40, 3), made_up_recipe(sources=sources, splits={"disjoint": ["speaker"]}))
    train, test, valid = ([clip for group_clips in split.noises for clip in group_clips] for split in result.splits)
    assert train == test == valid
    assert 0.097 < (given := sum(clip.duration_s for clip in train) / 3600) <= 0.1
    assert result.hours["noise.hours"]["given"] == pytest.approx(given, abs=1e-6)
    assert len(result.left_out["over_hours"]) == len(made_up_clips(9, 40, 3)["noise"]) - len(train)


def test_under_a_cap_all_speech_is_used_once_before_any_is_used_again():
    clips = made_up_clips(30, 3, 3)
    once = split_up(clips, made_up_recipe())[0]
    train = split_up(clips, made_up_recipe(mix={"copies": 5}, splits={"hours": {"train": 1.5 * hours(once)}}))[0]
    assert len(train.segments) == len(once.segments) and {1, 2} <= {clip.copies for clip in train.segments}
    assert hours(train) == pytest.approx(1.5 * hours(once), rel=0.01)


def test_a_split_of_long_clips_gets_the_speakers_who_have_some():
    recipe = made_up_recipe(splits={"mix": {"test": {"min_seconds": 30, "max_seconds": 40, "snr_db": 3}}})
    clips = made_up_clips(20, 3, 3)
    whole, thirds = ((0, 33 * RATE),), tuple((n * 11 * RATE, (n + 1) * 11 * RATE) for n in range(3))
    clips["speaker"] = [
        replace(clip, num_samples=33 * RATE, cuts=(thirds, whole))
        if clip.group in ("speaker:4", "speaker:9")
        else replace(clip, cuts=(clip.spans(0), ()))
        for clip in clips["speaker"]
    ]
    train, test, _ = split_up(clips, recipe)
    assert test.groups["speaker"] == ["speaker:4", "speaker:9"] and {
        segment.duration_s for segment in test.segments
    } == {33}
    planners = [SplitPlanner(split, recipe) for split in (train, test)]
    snrs = [{sample.mixture.snr_db for sample in planner.plan(planner.shards()[0])} for planner in planners]
    assert len(snrs[0]) > 10 and snrs[1] == {3}


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"mix": {"test": {"min_seconds": 30}}}, r"splits\.mix\.test: min_seconds \(30\) is above"),
        ({"hours": {"tset": 1}}, r"hours\.tset is not one of the splits"),
    ],
)
def test_mistakes_in_a_splits_own_keys(splits, message):
    with pytest.raises(ValueError, match=message):
        made_up_recipe(splits=splits)


@pytest.mark.parametrize("seed", range(10))
def test_an_earlier_datasets_groups_and_samples_stay(seed):
    clips, recipe = made_up_clips(40, 9, 9, seed), made_up_recipe(seed=seed, splits={"hours": {"train": 0.1}})
    before = split_up({**clips, "speaker": clips["speaker"][:120]}, recipe)
    groups = [
        PreviousAssignment(kind, group, split.name)
        for split in before
        for kind, names in split.groups.items()
        for group in names
    ]
    keys = {sample_key(clip, 0): split.name for split in before for clip in split.segments}
    after = split_up(clips, recipe, (), (), EarlierSplits(groups, (), keys))
    assert all(assignments(after)[previous.group] == {previous.split} for previous in groups)
    assert keys.items() < {sample_key(clip, 0): split.name for split in after for clip in split.segments}.items()
    with pytest.raises(UserError, match="has a split valid, and the recipe has none"):
        split_up(
            clips, made_up_recipe(splits={"fractions": {"train": 0.9, "test": 0.1}}), (), (), EarlierSplits(groups)
        )
