"""Single random values, as a plan draws them."""

from random import Random
from typing import Any

from ...recipes.fields import Choices, Distribution, value_at


class QuickRng(Random):
    """NumPy's generator is several times slower at single values."""

    def integers(self, high: int, /, *, size: int | None = None) -> Any:
        return int(self.random() * high) if size is None else [int(self.random() * high) for _ in range(size)]


def draw_value(distribution: Distribution, rng: QuickRng, digits: int = 2) -> float:
    return value_at(distribution, rng.random(), digits)


def draw_count(distribution: Distribution, rng: QuickRng) -> int:
    """Each whole number of a range is as likely as the others, its ends included."""
    if isinstance(distribution, Choices):
        return int(draw_value(distribution, rng))
    low, high = map(int, distribution)
    return low + int(rng.integers(high - low + 1))
