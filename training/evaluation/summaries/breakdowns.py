"""The subsets of the clips that a column's values make."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....recipes.errors import UserError

MOST_NUMBERS, NUM_BANDS = 10, 4  # A column with more numbers is cut into bands with equal counts of clips.
MOST_VALUES = 200
NO_VALUE = "(none)"


def break_down(column: str, values: Sequence[Any]) -> dict[str, list[bool]]:
    """A mask of the clips for each `column=value`. A clip whose value is a list is under each of its items."""
    items = [{each for each in (own if isinstance(own, list) else [own]) if each is not None} for own in values]
    distinct = sorted(set().union(*items))
    labels = {value: _label(value) for value in distinct}
    if len(distinct) > MOST_NUMBERS and not isinstance(distinct[0], str):
        numbers = [value for own in items for value in own]
        edges = np.quantile(numbers, np.arange(1, NUM_BANDS) / NUM_BANDS, method="lower")
        bands = np.searchsorted(edges, distinct)
        for band in set(bands):
            own = [value for value, number in zip(distinct, bands, strict=True) if number == band]
            labels |= dict.fromkeys(own, f"{_label(own[0])} to {_label(own[-1])}" if own[1:] else _label(own[0]))
    if len(names := dict.fromkeys(labels.values())) > MOST_VALUES:
        raise UserError(
            f"--by {column}: it has {len(names):,} values, and the most is {MOST_VALUES}. Choose a coarser column."
        )
    named = [{labels[value] for value in own} or {NO_VALUE} for own in items]
    return {f"{column}={name}": [name in own for own in named] for name in (*names, NO_VALUE)}


def _label(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(value.split())  # A line break would end a table's row.
    return f"{value:z.10g}" if isinstance(value, float) else str(value).lower()
