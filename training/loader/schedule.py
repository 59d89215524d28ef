"""The plans of a loader's epochs, and the states that point into them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ...common.errors import UserError
from ...common.seeding import generator
from .blends import Blend
from .cursors import RUNS, SAMPLES, UNEVEN, Cursor
from .epochs import EpochPlan, plan_epoch
from .reading import Group


class Schedule:
    def __init__(
        self, blend: Blend, capacity: float, most_samples: int | None, seed: int, is_fixed: bool, identity: str
    ) -> None:
        """With `is_fixed`, every epoch is the first."""
        self.blend, self.is_fixed, self._seed, self._identity = blend, is_fixed, seed, identity
        self._limits = capacity, most_samples
        self._counts: dict[str, int] = {}
        self._plans: dict[tuple[str, int, int], EpochPlan] = {}

    def draw(self, cursor: Cursor) -> int:
        """The epoch that seeds the crops and mixtures."""
        return 0 if self.is_fixed else cursor.epoch

    def plan(self, cursor: Cursor) -> EpochPlan:
        """Its rows are the blend's numbers."""
        order, epoch = cursor.order, cursor.epoch if cursor.order == UNEVEN else self.draw(cursor)
        if (plan := self._plans.get(name := (order, epoch, cursor.readers))) is None:
            numbers = self.blend.samples(epoch)
            plan = self._pack(order, epoch, numbers, self.blend.lengths(numbers), self._count(order))
            plan = replace(plan, rows=numbers[plan.rows]).for_readers(cursor.readers)
            self._plans = {name: plan}
        return plan

    def steps(self, cursor: Cursor, world_size: int) -> int:
        """From there to the end of the epoch."""
        batches = None if cursor.position else self._count(cursor.order)
        batches = batches or int(np.count_nonzero(self.plan(cursor).bounds > cursor.position))
        return -(-batches // world_size)

    def _count(self, order: str) -> int | None:
        """The batches of every epoch: frameworks ask for the length once, and cut a longer epoch short."""
        if order != UNEVEN and order not in self._counts:
            self._counts[order] = len(self._pack(order, 0, self.blend.samples(0), self.blend.longest_epoch(), None))
        return self._counts.get(order)

    def _pack(self, order: str, epoch: int, numbers: np.ndarray, lengths: np.ndarray, count: int | None) -> EpochPlan:
        runs = self.blend.runs(numbers) if order == RUNS else None
        return plan_epoch(lengths, *self._limits, generator(self._seed, "epoch", epoch), count, runs)

    def state(self, cursor: Cursor, world_size: int) -> dict[str, Any]:
        """`consumed` counts all ranks' batches. `within` counts samples of the next, if it was cut to share it out.

        Every state has the same keys, since torch.distributed.checkpoint loads only those that a new loader's has.
        """
        state = {"identity": self._identity, "order": cursor.order, "epoch": cursor.epoch, "consumed": 0, "within": 0}
        state |= {"ranks": 0, "lanes": 1}  # An epoch that has not begun suits any number of ranks.
        if cursor.position:
            bounds = self.plan(cursor).bounds
            consumed = int(np.searchsorted(bounds, cursor.position, side="right")) - 1
            within = cursor.position - int(bounds[consumed])
            state.update(consumed=consumed, within=within, ranks=world_size, lanes=cursor.readers)
        return state

    def cursor(self, state: Mapping[str, Any]) -> Cursor:
        if state.get("identity") != self._identity:
            raise UserError(
                "This loader state is from another dataset, blend, split, batch_seconds, batch_samples, seed, "
                "crop_seconds, where, remix or mix."
            )
        order, epoch, consumed = state.get("order", UNEVEN), state.get("epoch", -1), state.get("consumed", -1)
        within, readers = state.get("within", 0), state.get("lanes", 1)
        are_counts = all(isinstance(count, int) and count >= 0 for count in (epoch, consumed, within, readers))
        if order in (SAMPLES, RUNS, UNEVEN) and are_counts and readers:
            bounds = self.plan(cursor := Cursor(order, epoch, 0, readers)).bounds
            if consumed < len(bounds) - 1 and within < bounds[consumed + 1] - bounds[consumed]:
                return cursor._replace(position=int(bounds[consumed]) + within)
        raise UserError(f"This loader state points outside epoch {epoch}. Give one as state_dict() returned it.")


def groups_of(plan: EpochPlan, bounds: np.ndarray, taken: range) -> Iterator[Group]:
    """The `taken` batches among `bounds`. Those that follow each other in one pool are a group."""
    for _, numbers in groupby(taken, lambda number: plan.pools[min(bounds[number], len(plan.rows) - 1)]):
        yield [plan.rows[bounds[number] : bounds[number + 1]].tolist() for number in numbers]
