import random
from dataclasses import replace
from itertools import accumulate, combinations, pairwise

import pytest

from noisemill.manifests.records import Join, Tie
from noisemill.manifests.splits.placements import EarlierSplits, PreviousAssignment
from noisemill.manifests.splits.splitting import make_splits
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.recipes.corpora.base import Pair
from support import RATE, made_up_clips, made_up_recipe, source


def ties_of(pairs):
    return [Tie(tuple(sorted(f"speaker:{n}" for n in pair)), 1 / rank) for rank, pair in enumerate(pairs, start=1)]


def assignments(result):
    return {group: split.name for split in result.splits for group in split.groups["speaker"]}


def shares(result):
    seconds = {split.name: sum(clip.duration_s for clip in split.segments) for split in result.splits}
    return {name: split_s / sum(seconds.values()) for name, split_s in seconds.items()}


def check_ties(result, ties, recipe):
    split_of = assignments(result)
    kept = [tie for split in result.splits for tie in split.ties]
    assert sorted([*kept, *result.parted], key=ties.index) == ties
    for split in result.splits:
        assert all(split_of[group] == split.name for tie in split.ties for group in tie.groups)
        planner, tied = SplitPlanner(split, recipe), {tie.groups for tie in split.ties}
        for sample in planner.plan(planner.shards()[0][:40]):
            assert len(sample.negatives) == recipe.groups.negatives
            for negative in sample.negatives:
                assert negative.speaker != sample.speech.group
                assert tuple(sorted((negative.speaker, sample.speech.group))) not in tied
    assert all(
        (split_of[tie.groups[0]] == split_of[tie.groups[1]]) == ("negative" in why)
        for tie, why in result.parted.items()
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_ties_are_kept_or_reported_and_leave_needs_and_fractions(seed):
    rng = random.Random(seed)
    count = rng.choice([6, 7, 9, 14, 30, 80])
    pairs = list(combinations(range(count), 2))
    ties = ties_of(rng.sample(pairs, min(rng.choice([count // 3, count, 3 * count]), len(pairs))))
    clips, recipe = made_up_clips(count, 3, 3, seed), made_up_recipe(seed=seed, groups={"positives": 0})
    plain, result = make_splits(clips, recipe), make_splits(clips, recipe, ties=ties)
    check_ties(result, ties, recipe)
    assert assignments(result).keys() == assignments(plain).keys()
    assert all(len(split.speakers) >= 2 for split in result.splits)
    for name in ("valid", "test"):
        assert abs(shares(result)[name] - 0.1) <= abs(shares(plain)[name] - 0.1) + 2 / count + 1e-6
    assert [(split.noises, split.rooms) for split in result.splits] == [
        (split.noises, split.rooms) for split in plain.splits
    ]
    rng.shuffle(clips["speaker"])
    assert make_splits(clips, recipe, ties=ties) == result


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("people", "names"), [(12, 2), (40, 2), (30, 3)])
def test_people_with_several_names_are_each_in_one_split(seed, people, names):
    ties = ties_of(pair for first in range(people) for pair in combinations(range(first, people * names, people), 2))
    recipe = made_up_recipe(seed=seed, groups={"positives": 0})
    result = make_splits(made_up_clips(people * names, 3, 3, seed), recipe, ties=ties)
    assert not result.parted
    assert sum(len(split.speakers) for split in result.splits) == people * names
    check_ties(result, ties, recipe)


def test_a_chain_through_every_speaker_is_cut():
    ties, recipe = ties_of(pairwise(range(200))), made_up_recipe()
    result = make_splits(made_up_clips(200, 3, 3), recipe, ties=ties)
    check_ties(result, ties, recipe)
    assert 0 < len(result.parted) < 15
    assert shares(result) == pytest.approx({"train": 0.8, "valid": 0.1, "test": 0.1}, abs=0.025)


def test_a_tie_follows_one_pin_and_two_pins_part_it():
    fractions = {"train": 1, "test": 0}
    recipe = made_up_recipe(splits={"fractions": fractions, "pin": {"test": ["speaker:[01]"], "train": ["speaker:2"]}})
    ties = ties_of([(0, 2), (1, 3), (3, 2), *((0, n) for n in range(4, 20))])
    result = make_splits(made_up_clips(20, 3, 3), recipe, ties=ties)
    assert [assignments(result)[f"speaker:{n}"] for n in range(4)] == ["test", "test", "train", "test"]
    assert result.parted[ties[0]] == (
        "speaker:0 is in test because of splits.pin, and speaker:2 is in train because of splits.pin"
    )
    assert "stronger tie" in result.parted[ties[2]]
    assert len(result.splits[1].speakers) <= 5
    check_ties(result, ties, recipe)


def test_two_tied_speakers_alone_in_a_split_are_each_others_negatives():
    recipe = made_up_recipe(splits={"fractions": {"train": 1, "test": 0}, "pin": {"test": ["speaker:[01]"]}})
    ties = ties_of([(0, 1), (2, 3)])
    result = make_splits(made_up_clips(9, 3, 3), recipe, ties=ties)
    assert result.splits[1].groups["speaker"] == ["speaker:0", "speaker:1"]
    assert list(result.parted) == ties[:1]
    check_ties(result, ties, recipe)


def test_reused_splits_outrank_ties_and_a_new_name_follows_its_old_one():
    clips, recipe = made_up_clips(31, 3, 3), made_up_recipe()
    old = {**clips, "speaker": [clip for clip in clips["speaker"] if clip.group != "speaker:30"]}
    before = assignments(make_splits(old, recipe))
    tested, trained = (next(group[8:] for group in before if before[group] == name) for name in ("test", "train"))
    ties = ties_of([(tested, trained), (tested, 30)])
    earlier = EarlierSplits([PreviousAssignment("speaker", group, name) for group, name in before.items()])
    result = make_splits(clips, recipe, earlier=earlier, ties=ties)
    assert assignments(result) == {**before, "speaker:30": "test"}
    assert list(result.parted) == ties[:1]
    assert "reused dataset" in result.parted[ties[0]]


def test_official_test_sets_outrank_ties():
    clips = made_up_clips(12, 3, 3)
    pair = Pair(clean=None, noise_groups=(), snr_db=None, test_set="official")
    clips["speaker"] = [replace(clip, pair=pair) if clip.group == "speaker:0" else clip for clip in clips["speaker"]]
    ties = ties_of([(0, 1), (2, 3), (4, 5)])
    result = make_splits(clips, made_up_recipe(), reserved={"speaker:2"}, ties=ties)
    assert result.parted == dict.fromkeys(ties[:2], "an official test set holds one of them")
    assert {"speaker:1", "speaker:3"} < assignments(result).keys()


def test_a_tie_bars_all_that_is_joined_to_its_speakers_from_the_negatives():
    joins, recipe = [Join(("speaker:0", "speaker:1"), "declared")], made_up_recipe(splits={"fractions": {"train": 1}})
    [split] = make_splits(made_up_clips(4, 1, 1), recipe, joins, ties=ties_of([(1, 2)])).splits
    planner, drawn = SplitPlanner(split, recipe), {f"speaker:{n}": set() for n in range(4)}
    for sample in planner.plan(planner.shards()[0]):
        drawn[sample.speech.group] |= {int(negative.speaker[-1]) for negative in sample.negatives}
    assert list(drawn.values()) == [{3}, {3}, {3}, {0, 1, 2}]


@pytest.mark.parametrize("seed", range(5))
def test_no_tie_moves_a_speaker_to_a_split_that_cannot_use_them(seed):
    clips = made_up_clips(40, 3, 3, seed)
    clips["speaker"] = [replace(c, source="calls") if int(c.group[8:]) < 10 else c for c in clips["speaker"]]
    sources = [source("speech"), source("calls", "speech", hours={"valid": 9}), source("noise"), source("rir")]
    recipe = made_up_recipe(seed=seed, sources=sources)
    result = make_splits(clips, recipe, ties=(ties := ties_of((n, n + 10) for n in range(10))))
    assert len(assignments(result)) == 40
    check_ties(result, ties, recipe)


def test_ties_are_reported_where_splits_share_speakers():
    recipe, ties = made_up_recipe(splits={"disjoint": ["noise"]}), ties_of(pairwise(range(6)))
    clips = made_up_clips(6, 3, 3)
    result = make_splits(clips, recipe, ties=ties)
    assert [split.speakers for split in result.splits] == [
        split.speakers for split in make_splits(clips, recipe).splits
    ]
    assert any("splits.disjoint" in why for why in result.parted.values())


def test_screened_segments_are_not_counted_as_trimmed():
    clips = made_up_clips(6, 3, 3)
    cuts = (((0, 2 * RATE), (3 * RATE, 5 * RATE)),)
    clips["speaker"][0] = replace(clips["speaker"][0], num_samples=5 * RATE, cuts=cuts, dropped=cuts[0][:1])
    assert make_splits(clips, made_up_recipe()).trimmed_s == 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("counts", [[8] * 12, [60] + [1] * 100])
def test_firm_ties_hold_in_chains_of_any_length(counts, seed):
    starts = [0, *accumulate(counts)]
    ties = [
        replace(tie, is_firm=True)
        for tie in ties_of(pair for ends in pairwise(starts) for pair in pairwise(range(*ends)))
    ]
    result = make_splits(made_up_clips(sum(counts), 3, 3, seed), made_up_recipe(seed=seed), ties=ties)
    assert not result.parted and all(len(split.speakers) >= 2 for split in result.splits)


@pytest.mark.parametrize("seed", range(5))
def test_a_recorded_recipe_gives_the_same_splits_without_its_embeddings(seed):
    clips, recipe = made_up_clips(9, 3, 3, seed), made_up_recipe(seed=seed)
    without = {"embeddings": {"semantic": None, "speaker": None}}
    recorded = made_up_recipe(**recipe.model_dump(mode="json") | without)
    expected = assignments(make_splits(clips, recipe))
    assert assignments(make_splits(clips, recorded)) == expected and recorded.voice_encoder == recipe.voice_encoder
    assert assignments(make_splits(clips, made_up_recipe(seed=seed, **without))) != expected
