"""The values of a user's own columns, and the one type that each column gets."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

Value = str | int | float | bool | None
# With a leading zero or a plus, or too long for a float to hold, digits are an id.
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})|-?\.[0-9]+")
TRUTHS = {"true": True, "false": False}
# How R, pandas and spreadsheets write a gap among numbers. Among text, these are text.
GAPS = frozenset({"na", "n/a", "#n/a", "#div/0!", "#value!", "nan", "null", "none", "-"})
GENDERS = {"f": "female", "m": "male", "female_feminine": "female", "male_masculine": "male"}


class Cell(str):
    """Text from a file that does not state types."""

    def meaning(self) -> Value:
        if INTEGER.fullmatch(number := self._as_number()):
            return int(number)
        if DECIMAL.fullmatch(number):
            return float(number)
        return None if self.lower() in GAPS else TRUTHS.get(self.lower(), str(self))

    def _as_number(self) -> str:
        return self.replace("\u2212", "-")


class CommaCell(Cell):
    """From between semicolons, as spreadsheets save tables where the comma is the decimal mark."""

    def _as_number(self) -> str:
        may_be_thousands = re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", number := super()._as_number())
        return "" if may_be_thousands else number.replace(",", ".")


def gender(written: str | None) -> str | None:
    """In one spelling, whichever corpus gives it."""
    return GENDERS.get(lower := (written or "").strip().lower(), lower) or None


def converter(values: Iterable[Value]) -> Callable[[Value], Value]:
    """To the narrowest type that holds all of a column's values. Text keeps each as it was written."""
    kinds = {type(_meaning(value)) for value in values} - {type(None)}
    kind: Any = next(
        (exact for exact in (bool, int) if kinds == {exact}), float if kinds and kinds <= {int, float} else str
    )

    def convert(value: Value) -> Value:
        if kind is not str:
            return None if (meant := _meaning(value)) is None else kind(meant)
        if not isinstance(value, str):
            return None if _meaning(value) is None else json.dumps(value)
        return unicodedata.normalize("NFC", value.encode(errors="backslashreplace").decode()) or None

    return convert


def _meaning(value: Value) -> Value:
    if value == "" or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if type(value) is int and not INTEGER.fullmatch(str(value)):
        return str(value)
    return value.meaning() if isinstance(value, Cell) else value
