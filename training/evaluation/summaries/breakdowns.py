"""The subsets of the clips that a column's values make."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....common.errors import UserError

MOST_NUMBERS, NUM_BANDS = 10, 4  # A column with more numbers is cut into bands with equal counts of clips.
MOST_VALUES = 200
NO_VALUE = "(none)"


def break_down(column: str, values: Sequence[Any]) -> dict[str, list[bool]]:
    """A mask of the clips for each `column=value`. A clip whose value is a list is under each of its items."""
    items = [{value for value in (cell if isinstance(cell, list) else [cell]) if value is not None} for cell in values]
    distinct = sorted(set().union(*items))
    labels = {value: _label(value) for value in distinct}
    if len(distinct) > MOST_NUMBERS and not isinstance(distinct[0], str):
        numbers = [value for of_clip in items for value in of_clip]
        edges = np.quantile(numbers, np.arange(1, NUM_BANDS) / NUM_BANDS, method="lower")
        bands = np.searchsorted(edges, distinct)
        for band in set(bands):
            in_band = [value for value, number in zip(distinct, bands, strict=True) if number == band]
            label = f"{_label(in_band[0])} to {_label(in_band[-1])}" if in_band[1:] else _label(in_band[0])
            labels |= dict.fromkeys(in_band, label)
    if len(names := dict.fromkeys(labels.values())) > MOST_VALUES:
        raise UserError(
            f"--by {column}: it has {len(names):,} values, and the most is {MOST_VALUES}. Choose a coarser column."
        )
    named = [{labels[value] for value in of_clip} or {NO_VALUE} for of_clip in items]
    return {f"{column}={name}": [name in of_clip for of_clip in named] for name in (*names, NO_VALUE)}


def _label(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(value.split())  # A line break would end a table's row.
    return f"{value:z.10g}" if isinstance(value, float) else str(value).lower()
