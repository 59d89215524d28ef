"""Seeded properties of the plans, on made-up indexes."""

from collections import Counter
from itertools import chain, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from noisemill.common.seeding import digest
from noisemill.training.loader.blends import RUN_SAMPLES, Blend
from noisemill.training.loader.cursors import RUNS, SAMPLES, Cursor
from noisemill.training.loader.schedule import Schedule, groups_of


def made_up_part(size, rng, sample_bytes=1e5):
    store = SimpleNamespace(shard_numbers=np.arange(size) // 256, sizes=np.full(size, sample_bytes))
    lengths = rng.integers(10, 120, size)
    return SimpleNamespace(rows=np.arange(size), longest=lengths, store=store, serving=SimpleNamespace(seed=0))


@pytest.mark.parametrize("order", [SAMPLES, RUNS])
@pytest.mark.parametrize("seed", range(15))
def test_every_epoch_has_its_shares_in_the_same_number_of_batches_that_fit(seed, order):
    rng = np.random.default_rng(seed)
    parts = [made_up_part(int(np.exp(rng.uniform(3, 7))), rng, 5e6) for _ in range(seed % 3 + 1)]
    weights, capacity, most = rng.uniform(1, 4, len(parts)), np.exp(rng.uniform(4.5, 7.5)), rng.choice([None, 3])
    blend, seen = Blend(parts, weights), Counter()
    schedule, ends = Schedule(blend, capacity, most, seed, False, ""), np.cumsum([len(part.rows) for part in parts])
    for epoch in range(6):
        plan = schedule.plan(cursor := Cursor(order, epoch, 0, int(rng.integers(1, 5)) if order == RUNS else 1))
        assert len(set(plan.rows)) == len(plan.rows) == ends[-1] and len(plan) == schedule.steps(Cursor(order, 0), 1)
        shares = np.bincount(np.searchsorted(ends, plan.rows % blend.size, side="right"))
        assert np.abs(shares - weights / weights.sum() * ends[-1]).max() <= 1
        for batch_lengths in np.split(blend.lengths(plan.rows), plan.bounds[1:-1]):
            assert len(batch_lengths) == 1 or 0 < len(batch_lengths) <= min(
                capacity // batch_lengths.max(), most or np.inf
            )
        cursor = cursor._replace(position=int(rng.integers(1, ends[-1])))
        assert schedule.cursor(schedule.state(cursor, 1)) == cursor
        seen.update((plan.rows % blend.size).tolist())
    assert all(np.ptp([seen[row] for row in range(*span)]) <= 1 for span in pairwise([0, *ends]))


@pytest.mark.parametrize("world_size", [1, 3, 8])
def test_each_rank_reads_long_runs_that_no_other_reads(world_size):
    blend = Blend([made_up_part(20_000, np.random.default_rng(0))], None)
    plan = Schedule(blend, 1200, None, 0, False, "").plan(Cursor(RUNS, 1, 0, world_size))
    bounds, runs = plan.bounds_for_ranks(0, world_size), 0
    for rank in range(world_size):
        for group in groups_of(plan, bounds, range(rank, len(bounds) - 1, world_size)):
            runs += len({row // RUN_SAMPLES for row in chain(*group)})
    assert runs < 20_000 / 15
    batches = np.split(plan.rows, plan.bounds[1:-1])
    assert np.mean([len(set(rows // RUN_SAMPLES)) / len(rows) for rows in batches]) > 0.7


def test_a_state_that_names_no_order_continues_in_the_released_order():
    part = made_up_part(3000, np.random.default_rng(0))
    schedule, counts = Schedule(Blend([part], None), 400, None, 7, True, "id"), set()
    for epoch, released in enumerate(["da3231b5", "6390f33f", "4edf095e", "268bef50"]):  # What 0.2 planned.
        cursor = schedule.cursor({"identity": "id", "epoch": epoch, "consumed": 5, "within": 0})
        plan = schedule.plan(cursor)
        assert digest(plan.rows.tolist(), plan.bounds.tolist()).startswith(released)
        assert cursor.position == plan.bounds[5] and schedule.cursor(schedule.state(cursor, 1)) == cursor
        counts.add(schedule.steps(cursor, 1))
    assert len(counts) > 1
