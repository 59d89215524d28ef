"""A user's CSV, TSV or JSON Lines table of files, for any role."""

import math
import re
from collections.abc import Iterator
from typing import Literal

from pydantic import Field, TypeAdapter, ValidationError

from ..errors import UserError
from ..fields import Name
from .base import Pair, Part, SourceFile
from .listed import ListedSource
from .rows import Row, column_name, read_rows
from .tree import one_line

Column = Literal[
    "path", "speaker", "group", "text", "language", "offset_s", "duration_s", "channel",
    "clean", "noise", "snr_db", "test_set",
]  # fmt: skip
# Headings that stand for a column, where the table lacks the column's own.
SYNONYMS: dict[Column, tuple[str, ...]] = {
    "path": ("noisy",),
    "speaker": ("speaker_id", "group"),
    "group": ("room", "noise", "speaker"),
    "text": ("transcript",),
    "language": (),
    "offset_s": (),
    "duration_s": (),
    "channel": (),
    "clean": (),
    "noise": (),
    "snr_db": ("snr",),
    "test_set": (),
}
# To ignore one of these would silently take the whole file, and its unit is not known.
UNITLESS_OFFSETS = ("offset", "start", "start_s", "start_time", "begin")
# What a spreadsheet leaves of a long number, or of an id that it took for a formula.
MANGLED_ID = re.compile(r"\d(?:[.,]\d+)?E\+\d+|#(?:N/A|NAME\?|REF!|VALUE!|NUM!|DIV/0!|#+)")
WHOLE_NUMBER = re.compile(r"(\d++)(?:[.,]0+)?")
NAME = TypeAdapter(Name)


class TableSource(ListedSource):
    corpus: Literal["table"]
    columns: dict[Column, str | None] = Field(default={})  # The table's own headings. Null ignores a column.
    test_set: Name | None = None

    def _entries(self, root: str) -> Iterator[tuple[str, SourceFile]]:
        headings = {column: (column, *synonyms) for column, synonyms in SYNONYMS.items()}
        named = {column: column_name(heading) for column, heading in self.columns.items() if heading}
        headings |= {column: (named[column],) if column in named else () for column in self.columns}
        if self.test_set and self.role != "pairs":
            raise UserError(f"Source {self.name}: test_set is for role: pairs. To hold groups out, use splits.pin.")
        wanted = {*UNITLESS_OFFSETS, *(heading for own in headings.values() for heading in own)}
        spellings: dict[str, tuple[str, str]] = {}
        present: dict[tuple[str, ...], dict[str, str]] = {}
        for number, cells in read_rows(self.path, headings["path"] or ("path",), wanted):
            place = f"line {number}"
            if (shape := tuple(cells)) not in present:
                self._check_headings(cells, named, place, is_first=not present)
                found = {column: [name for name in own if name in cells] for column, own in headings.items()}
                present[shape] = {column: names[0] for column, names in found.items() if names}
            row = {column: cells[heading] for column, heading in present[shape].items()}
            yield place, self._file(root, row, place, spellings)

    def _check_headings(self, cells: Row, named: dict[Column, str], place: str, is_first: bool) -> None:
        if is_first and (absent := [column for column, heading in named.items() if heading not in cells]):
            raise UserError(f"{self.path} has no column {self.columns[absent[0]]}. Correct columns.{absent[0]}.")
        unclear = [heading for heading in UNITLESS_OFFSETS if heading in cells]
        if unclear and "offset_s" not in cells and "offset_s" not in self.columns:
            raise self._error(
                place,
                f"the column {unclear[0]} may mark a stretch of the file. If it is in seconds, give the source "
                f"columns: {{offset_s: {unclear[0]}}}, and duration_s likewise. To ignore it, write offset_s: null",
            )

    def _file(self, root: str, row: Row, place: str, spellings: dict[str, tuple[str, str]]) -> SourceFile:
        def location(column: str) -> str:
            return self._location(root, self._required(row, column, place).replace("\\", "/"), place)

        def group(column: str) -> str:
            return self._group(self._checked_id(self._required(row, column, place), column, place, spellings))

        part, pair = self._part(row, place), None
        if self.role in ("noise", "rir"):
            return SourceFile(location("path"), "", group("group") if "group" in row else "", part=part)
        test_set = None
        if self.role == "pairs":
            test_set = self._test_set(row, place)
            clean = location("clean") if row.get("clean") or not test_set else None
            noises = (group("noise"),) if row.get("noise") else ()
            pair = Pair(clean, test_set, noises, self._number(row, "snr_db", place))
        speaker = self._group("unknown") if test_set and not row.get("speaker") else group("speaker")
        language, text = row.get("language") or self.language, one_line(row.get("text", ""))
        return SourceFile(location("path"), "", speaker, language, text, part, pair)

    def _required(self, row: Row, column: str, place: str) -> str:
        if column not in row:
            raise self._error(
                place,
                f"there is no column {column}. Add it, or name yours with the source's columns: {{{column}: ...}}",
            )
        if not row[column]:
            raise self._error(place, f"{column} is empty. Fill it in on every row, merged cells too, or remove the row")
        return row[column]

    def _checked_id(self, written: str, column: str, place: str, spellings: dict[str, tuple[str, str]]) -> str:
        """Two spellings of one id would put one speaker in two splits, and may as well be two speakers."""
        if MANGLED_ID.fullmatch(written):
            raise self._error(
                place, f"a spreadsheet has turned this {column} into {written}. Restore it, in a column of type Text"
            )
        number = WHOLE_NUMBER.fullmatch(written)
        plain = number[1].lstrip("0") if number else " ".join(self._group(written).casefold().split())
        earlier, earlier_place = spellings.setdefault(f"{column}/{plain}", (written, place))
        if earlier != written and self._group(earlier) != self._group(written):
            raise self._error(
                place,
                f"{column} {written!r} is spelled {earlier!r} on {earlier_place}. If they are one, spell them alike "
                "(a spreadsheet drops leading zeros unless the column's type is Text). If not, rename one",
            )
        return written

    def _test_set(self, row: Row, place: str) -> str | None:
        try:
            return NAME.validate_python(row["test_set"]) if row.get("test_set") else self.test_set
        except ValidationError as error:
            raise self._error(place, f"test_set {error.errors()[0]['ctx']['error']}".rstrip(".")) from None

    def _part(self, row: Row, place: str) -> Part | None:
        offset_s, duration_s, channel = (
            self._number(row, name, place) for name in ("offset_s", "duration_s", "channel")
        )
        if not offset_s and duration_s is None and channel is None:
            return None
        if (offset_s or 0) < 0 or (duration_s is not None and duration_s <= 0):
            raise self._error(place, "offset_s must be 0 or more, and duration_s more than 0")
        if channel is not None and (channel < 0 or not channel.is_integer()):
            raise self._error(place, f"channel is {row['channel']}. Count the file's channels from 0")
        index = None if channel is None else int(channel)
        return Part(f"{offset_s or 0.0}+{duration_s}@{index}", offset_s or 0.0, duration_s, index)

    def _number(self, row: Row, column: str, place: str) -> float | None:
        if not (written := row.get(column)):
            return None
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", written):
            raise self._error(place, f"{column} is {written}, which may be thousands. Write it with a decimal point")
        try:
            if math.isfinite(number := float(written.replace(",", ".").replace("\u2212", "-"))):
                return number
        except ValueError:
            pass
        raise self._error(place, f"{column} is {written!r}. Write a plain number, such as 12.5")

    def _error(self, place: str, problem: str) -> UserError:
        return UserError(f"{self.path}, {place}: {problem}.")
