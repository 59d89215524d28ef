import random
from collections import Counter
from dataclasses import replace

import pytest

from noisemill.common.errors import UserError
from noisemill.manifests.records import Join, Tie
from noisemill.manifests.splits.placements import EarlierSplits, PreviousAssignment
from noisemill.manifests.splits.splitting import make_splits
from noisemill.pipeline.building.builder import build_dataset
from noisemill.recipes.loading import load_recipe
from support import made_up_clips, made_up_recipe, recipe_for, source


def fold_recipe(count, test, splits=None, **keys):
    return made_up_recipe(splits={"folds": {"count": count, "test": test}, **(splits or {})}, **keys)


def assignments(result):
    pairs = [
        ((kind, g), split.name) for split in result.splits for kind, groups in split.groups.items() for g in groups
    ]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def times_tested(results):
    return Counter(group for result in results for group, name in assignments(result).items() if name == "test")


def every_group(clips):
    return {(kind, clip.group) for kind, kind_clips in clips.items() for clip in kind_clips}


@pytest.mark.parametrize("seed", range(15))
def test_the_test_folds_hold_every_group_once(seed):
    rng = random.Random(seed)
    count = rng.randint(2, 6)
    sizes = rng.randint(4 * count + 6, 60), rng.randint(count + 6, 20), rng.randint(count + 6, 20)
    clips = made_up_clips(*sizes, seed)
    clips["noise"] = [replace(c, group="room:2") if c.group == "noise:2" else c for c in clips["noise"]]
    joins = [Join((f"{kind}:0", f"{kind}:1"), "declared") for kind in clips]
    ties = [Tie((f"speaker:{n}", f"speaker:{n + 1}"), 1.0) for n in (2, 4, 6)]
    results = []
    for test in range(count):
        rng.shuffle(clips["speaker"])
        results.append(make_splits(clips, fold_recipe(count, test, seed=seed), joins, ties=ties))
    assert times_tested(results) == Counter(every_group(clips))
    for result in results:
        split_of = assignments(result)
        assert split_of.keys() == every_group(clips)
        assert [split.name for split in result.splits] == ["train", "valid", "test"]
        assert all(split_of[kind, f"{kind}:0"] == split_of[kind, f"{kind}:1"] for kind in clips)
        assert split_of["noise", "room:2"] == split_of["room", "room:2"]
        assert all(len({split_of["speaker", group] for group in tie.groups}) == 1 for tie in ties)


def test_folds_are_even_and_the_other_splits_divide_the_rest():
    clips = made_up_clips(150, 20, 12)
    for test in range(5):
        splits = make_splits(clips, fold_recipe(5, test, {"fractions": {"train": 0.75, "valid": 0.25}})).splits
        seconds = [sum(clip.duration_s for clip in split.segments) for split in splits]
        assert [split_s / sum(seconds) for split_s in seconds] == pytest.approx([0.6, 0.2, 0.2], abs=0.01)
        assert len(splits[2].rooms) in (2, 3)


def test_what_is_pinned_or_only_trains_stays_put_and_no_tie_keeps_another_from_its_fold():
    clips, ties = made_up_clips(20, 8, 8), [Tie(("speaker:0", "speaker:5"), 1.0)]
    changes = {"speaker:1": {"train_only": True}, "speaker:2": {"source": "calls"}}
    clips["speaker"] = [replace(clip, **changes.get(clip.group, {})) for clip in clips["speaker"]]
    sources = [source("speech"), source("calls", "speech", hours={"train": 9}), source("noise"), source("rir")]
    pins = {"pin": {"valid": ["speaker:0"]}}
    results = [make_splits(clips, fold_recipe(2, test, pins, sources=sources), ties=ties) for test in range(2)]
    fixed = {("speaker", f"speaker:{n}"): name for n, name in enumerate(["valid", "train", "train"])}
    assert all(fixed.items() <= assignments(result).items() for result in results)
    assert times_tested(results) == Counter(every_group(clips) - fixed.keys())
    assert any("of splits.pin, and speaker:5 is in test" in why for result in results for why in result.parted.values())


def test_shared_speakers_are_folded_by_recording():
    clips = made_up_clips(8, 2, 2)
    tests = [make_splits(clips, fold_recipe(3, test, {"disjoint": []})).splits[-1] for test in range(3)]
    assert sorted(c.name for split in tests for c in split.segments) == sorted(c.name for c in clips["speaker"])
    assert all(len(split.noises) == 2 for split in tests)


def test_reuse_of_a_fold_changes_no_fold_and_other_datasets_are_refused():
    clips, first = made_up_clips(30, 9, 9), fold_recipe(3, 0)
    places = [PreviousAssignment(*group, split) for group, split in assignments(make_splits(clips, first)).items()]
    earlier = EarlierSplits(places, folds=first.splits.folds)
    for recipe in (fold_recipe(3, test) for test in range(3)):
        assert make_splits(clips, recipe, earlier=earlier) == make_splits(clips, recipe)
    for recipe, other, message in (
        (fold_recipe(3, 1, seed=1), earlier, "would not test each group once"),
        (fold_recipe(4, 1), earlier, "has 3 folds"),
        (first, replace(earlier, folds=None), "built without splits.folds"),
    ):
        with pytest.raises(UserError, match=message):
            make_splits(clips, recipe, earlier=other)


def test_ties_that_would_change_the_reused_folds_are_parted_and_stop_no_build():
    clips, recipe = made_up_clips(30, 9, 9), fold_recipe(3, 0)
    before = assignments(make_splits(clips, recipe))
    earlier = EarlierSplits(
        [PreviousAssignment(*group, split) for group, split in before.items()], folds=recipe.splits.folds
    )
    tested, trained = (next(key[1] for key in before if before[key] == name) for name in ("test", "train"))
    ties = [Tie(tuple(sorted((tested, trained))), 1.0)]
    result = make_splits(clips, recipe, earlier=earlier, ties=ties)
    assert assignments(result) == before
    assert list(result.parted) == ties


@pytest.mark.slow
def test_one_fold_is_built_from_the_scan_of_another(corpus, executor, tmp_path):
    def recipe(test):
        return recipe_for(tmp_path, corpus, splits={"fractions": {"train": 1}, "folds": {"count": 2, "test": test}})

    first, _ = build_dataset(recipe(0), tmp_path / "0", executor)
    second, built = build_dataset(recipe(1), tmp_path / "1", executor, first)
    assert built.cached_files
    swapped = {(kind, group, "train" if split == "test" else "test") for kind, group, split in first.groups()}
    assert set(second.groups()) == swapped


def test_too_few_groups():
    with pytest.raises(UserError, match=r"The 5 folds need 5 room groups.* have 4.*lower splits.folds.count"):
        make_splits(made_up_clips(20, 9, 4), fold_recipe(5, 0))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("splits.folds.test=5", "numbered 0 to 4"),
        ("splits.folds.count=1", "splits.folds.count"),
        ("splits.pin={test: [a]}", "in every fold"),
        ("splits.fractions={train: 0.5, test: 0.5}", "Leave test out of fractions"),
        ("splits.pin={valid: [{were: a}]}", "splits.pin.valid.0.were: unknown key. Did you mean where"),
    ],
)
def test_mistakes(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe({"sources": [source("speech"), source("noise")], "splits": {"folds": {"count": 5}}}, [override])
