from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from scipy.stats import chisquare

from noisemill.manifests.splits.splitting import Split
from noisemill.pipeline.samples import picker
from noisemill.pipeline.samples.picker import SEED_BITS, ClipPicker, Order, Picker
from noisemill.pipeline.samples.plan import SplitPlanner
from support import RATE, made_up_clips, made_up_recipe

RECIPE = made_up_recipe(mix={"copies": 2, "noises": [1, 3], "babble_probability": 0.1}, groups={"negatives": 4})


def seeds(count):
    rng = Random(0)
    return [rng.getrandbits(SEED_BITS) for _ in range(count)]


def grouped(clips):
    return [[clip for clip in clips if clip.group == group] for group in sorted({clip.group for clip in clips})]


def planner_of(clips):
    return SplitPlanner(Split("train", *(grouped(clips[kind]) for kind in ("speaker", "noise", "room"))), RECIPE)


def draws(planner):
    """Each input, and the negatives, of every sample: what was drawn, and the files in it."""
    found = {}
    for sample in planner.plan([slot for shard in planner.shards() for slot in shard]):
        for number, mixture in enumerate((sample.mixture, *sample.positives)):
            added = mixture.babble or mixture.noises
            drawn = mixture.snr_db, mixture.level_dbfs, added, mixture.rir
            found[sample.key, number] = drawn, {mixture.rir, *(noise.clip for noise in added)}
        negatives = [planner.segments[negative.segment] for negative in sample.negatives]
        found[sample.key, "negatives"] = negatives, set(negatives)
    return found


@pytest.mark.parametrize("count", [2, 3, 7, 300])
def test_every_name_is_as_likely_as_any_other_in_each_place(count):
    picker = Picker(f"noise:{number}" for number in range(count))
    drawn = [picker.first(Order(seed), 2) for seed in seeds(12_000)]
    for counts in (*map(Counter, zip(*drawn, strict=True)), *([Counter(map(tuple, drawn))] if count < 10 else [])):
        assert len(counts) in (count, count * (count - 1))
        assert chisquare(list(counts.values())).pvalue > 1e-3


def test_a_group_is_drawn_first_and_then_one_of_its_files():
    groups = grouped(made_up_clips(0, 6, 0)["noise"])
    picker = ClipPicker(groups)
    counts = Counter(picker.clip(seed) for seed in seeds(12_000))
    expected = {clip: 12_000 / len(groups) / len(clips) for clips in groups for clip in clips}
    assert chisquare([counts[clip] for clip in expected], list(expected.values())).pvalue > 1e-3


def test_a_large_set_draws_as_a_small_one_does_and_changes_little_more_than_it_must(monkeypatch):
    names, orders = [f"noise:{number}" for number in range(78_000)], list(map(Order, seeds(3_000)))
    old = [name for number, name in enumerate(names) if number % 6]
    fewer, more = Picker(old), Picker(names)
    pairs = [(old[fewer.first(order, 1)[0]], names[more.first(order, 1)[0]]) for order in orders]
    gained = len(pairs) - sum(map(set(old).__contains__, (new for _, new in pairs)))
    assert gained == pytest.approx(len(pairs) / 6, rel=0.15)
    assert sum(before != after for before, after in pairs) <= 1.02 * gained
    monkeypatch.setattr(picker, "MOST_TO_RANK", len(names))
    ranked = Picker(names)
    assert all(more.first(order, count) == ranked.first(order, count) for order in orders[:100] for count in (1, 9))


def test_names_with_one_hash_are_each_drawn_as_often():
    picker = Picker(["a", "a", "b"])
    counts = Counter(picker.first(Order(seed), 1)[0] for seed in seeds(3_000))
    assert chisquare([counts[number] for number in range(3)]).pvalue > 1e-3


@pytest.mark.parametrize("whole_groups", [True, False])
@pytest.mark.parametrize("kind", ["noise", "room", "speaker"])
def test_only_the_draws_that_gain_or_lose_a_file_change(kind, whole_groups):
    clips = made_up_clips(24, 18, 18, seed=whole_groups)
    # Short noises loop and silent crops are drawn again, and neither may shift the draws that follow.
    clips["noise"] = [replace(clip, silences=((0, RATE * (n % 9)),)) for n, clip in enumerate(clips["noise"])]
    groups = grouped(clips[kind])
    extra = {clip for clips in groups[::6] for clip in clips} if whole_groups else {clips[0] for clips in groups[::2]}
    more = draws(planner_of(clips))
    fewer = draws(planner_of({**clips, kind: [clip for clip in clips[kind] if clip not in extra]}))
    changed = {name for name in fewer if fewer[name] != more[name]}
    assert changed == {name for name in fewer if more[name][1] & extra}
    assert 0 < len(changed) < len(fewer) / 2
    for key, part in changed:
        if part != "negatives":
            before, after = fewer[key, part][0], more[key, part][0]
            changing = 3 if kind == "room" else 2
            assert [position for position in range(4) if before[position] != after[position]] == [changing]


def test_another_seed_draws_afresh_and_leaves_the_planner_as_it_was():
    planner = planner_of(made_up_clips(5, 4, 4))
    built, fresh = draws(planner), draws(planner.with_seed([0, "epoch", 1]))
    assert all(built[key, part] != fresh[key, part] for key, part in built if part != "negatives")
    assert draws(planner) == draws(planner.with_seed(RECIPE.seed)) == built
