"""A user's CSV, TSV, JSON Lines or Parquet table of files, for any role."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from ....common.errors import UserError
from ....common.streams.archives import PARQUET
from ....common.streams.locations import resolved
from ....common.streams.tree import Tree
from ...fields import Name
from ..base import MOST_CHANNEL, MOST_TIME_S, Pair, Part, Skip, SourceFile
from ..identity import Spellings
from ..rows import Compound, Row, read_rows
from ..tree import one_line
from .columns import SYNONYMS, Column, Headings
from .parquet import read_parquet_rows
from .source import Entry, ListedSource, Packed

# How far three times, each rounded to hundredths, may disagree.
ROUNDING_S = 0.02
# What a spreadsheet leaves of a long number, or of an id that it took for a formula.
MANGLED_ID = re.compile(r"\d(?:[.,]\d+)?E\+\d+|#(?:N/A|NAME\?|REF!|VALUE!|NUM!|DIV/0!|#+)")
NAME = TypeAdapter(Name)


class TableRow(NamedTuple):
    place: str
    cells: Row  # By heading.
    root: str  # What its relative paths start from.


class TableSource(ListedSource):
    """`path` is a CSV, TSV, JSON Lines or Parquet table, or a glob of them, with a row for each file or stretch. It
    needs a column `path`, a `speaker` for speech and pairs, and a `clean` for pairs, though a test set may lack the
    last two. A noise or an RIR with no `group` is a group of its own. Columns that have no meaning for the role travel
    with the samples.
    """

    columns: dict[Column, str | None] = Field(
        default={},
        description=f"Your own headings for {', '.join(SYNONYMS)}, as in `{{path: audio_filepath}}`. null ignores a "
        "column. Times must be in seconds.",
    )
    test_set: Name | None = Field(
        default=None,
        description="For pairs whose row names none, the official test set that they are, which becomes a split of "
        "that name.",
    )

    def _rows(self, headings: Headings, tree: Tree) -> Iterator[TableRow | Skip]:
        tables = tree.matches(self.path)
        parquet_rows = read_parquet_rows([table for table in tables if PARQUET.search(table)], headings, tree)
        tree.fetch_ahead(table for table in tables if not PARQUET.search(table))
        for table in tables:
            root = resolved(os.path.dirname(table), self.audio_root)
            if PARQUET.search(table):
                unit, rows = "row", next(parquet_rows)
            else:
                unit, rows = "line", read_rows(table, headings.choices["path"] or ("path",), headings, tree)
            unit = unit if table == self.path else f"{table}, {unit}"
            yield from (TableRow(f"{unit} {number}", cells, root) for number, cells in rows)

    def _entries(self, root: str, tree: Tree) -> Iterator[Entry | Skip]:
        if self.test_set and self.role != "pairs":
            raise UserError(f"Source {self.name}: test_set is for role: pairs. To hold groups out, use splits.pin.")
        headings, spellings = Headings(self.columns, self.ignore_columns), Spellings()
        known: dict[tuple[str, ...], tuple[dict[Column, str], list[str]]] = {}
        rows = list(self._rows(headings, tree))
        # A row of JSON may leave a key out, so only all of them show that a column is missing.
        present = {heading for listed in rows if isinstance(listed, TableRow) for heading in listed.cells}
        if present and (absent := [column for column, heading in headings.named.items() if heading not in present]):
            raise UserError(f"{self.path} has no column {self.columns[absent[0]]}. Correct columns.{absent[0]}.")
        for listed in rows:
            if isinstance(listed, Skip):
                yield listed
                continue
            place, cells, root = listed
            if (shape := tuple(cells)) not in known:
                self._check_bounds(shape, headings, place)
                further = [name for name in headings.further(shape, self.role) if not isinstance(cells[name], Packed)]
                known[shape] = headings.used(shape), further
            used, further = known[shape]
            if wrong := [name for name in used.values() if isinstance(cells[name], Compound) and name not in further]:
                raise self._error(place, f"{wrong[0]} should be text or a number")
            row: Row = {column: cells[heading] for column, heading in used.items()}
            row |= {column: str(cell) for column, cell in row.items() if not isinstance(cell, Packed)}
            file = self._file(root, row, place, spellings)
            yield Entry(place, replace(file, columns={heading: cells[heading] for heading in further}))

    def _check_bounds(self, present: tuple[str, ...], headings: Headings, place: str) -> None:
        if unused := headings.unused_bound(present):
            heading, column = unused
            raise self._error(
                place,
                f"the column {heading} may mark a stretch of the file. If it does, in seconds, add "
                f"`{column}: {heading}` to the source's `columns`; convert any other unit first. "
                f"If it does not, give the source ignore_columns: [{heading}]",
            )

    def _file(self, root: str, row: Row, place: str, spellings: Spellings) -> SourceFile:
        def location(column: str) -> str:
            written = self._required(row, column, place)
            return written if isinstance(written, Packed) else self._location(root, written.replace("\\", "/"), place)

        def group(column: str) -> str:
            return self._checked_group(self._required(row, column, place), column, place, spellings)

        part, pair = self._part(row, place), None
        if self.role in ("noise", "rir"):
            return SourceFile(location("path"), "", group("group") if "group" in row else "", part=part)
        test_set = None
        if self.role == "pairs":
            test_set = self._test_set(row, place)
            clean = str(location("clean")) if row.get("clean") or not test_set else None
            noises = (group("noise"),) if row.get("noise") else ()
            pair = Pair(clean, test_set, noises, self._number(row, "snr_db", place))
        if named := self._speaker(row.get("speaker"), place):
            speaker = self._checked_group(named, "speaker", place, spellings)
        else:
            speaker = self._group("unknown") if test_set else group("speaker")
        language, text = row.get("language") or self.language, one_line(row.get("text", ""))
        return SourceFile(location("path"), "", speaker, language, text, part, pair)

    def _required(self, row: Row, column: str, place: str) -> str:
        if column not in row:
            raise self._error(
                place,
                f"there is no column {column}. Add it, or name yours with the source's columns: {{{column}: ...}}"
                + ". If one person speaks in all, name them with the source's `speaker`" * (column == "speaker"),
            )
        if not row[column]:
            raise self._error(place, f"{column} is empty. Fill it in on every row, merged cells too, or remove the row")
        return row[column]

    def _checked_group(self, written: str, column: str, place: str, spellings: Spellings) -> str:
        if MANGLED_ID.fullmatch(written):
            raise self._error(
                place, f"a spreadsheet has turned this {column} into {written}. Restore it, in a column of type Text"
            )
        if earlier := spellings.clash(group := self._group(written), place):
            spelling, line = earlier[0].partition(":")[2], earlier[1]
            raise self._error(
                place,
                f"{column} {written!r} is spelled {spelling!r} on {line}. If they are one, spell "
                "them alike (a spreadsheet drops leading zeros unless the column's type is Text). If not, rename one",
            )
        return group

    def _test_set(self, row: Row, place: str) -> str | None:
        try:
            return NAME.validate_python(row["test_set"]) if row.get("test_set") else self.test_set
        except ValidationError as error:
            raise self._error(place, f"test_set {error.errors()[0]['ctx']['error']}".rstrip(".")) from None

    def _part(self, row: Row, place: str) -> Part | None:
        offset_s, end_s, duration_s, channel = (
            self._number(row, name, place) for name in ("offset_s", "end_s", "duration_s", "channel")
        )
        has_both_columns = "offset_s" in row and "end_s" in row
        if has_both_columns and duration_s is None and (offset_s is None) != (end_s is None):
            raise self._error(place, "it has a start or an end, but not both. Give both, or neither for a whole file")
        offset_s = offset_s or 0.0
        if end_s is not None:
            if end_s < offset_s:
                raise self._error(place, f"it ends at {end_s:g} s, and starts at {offset_s:g} s. Correct the times")
            if duration_s is None:
                duration_s = round(end_s - offset_s, 8)
            elif abs(offset_s + duration_s - end_s) > ROUNDING_S:
                raise self._error(place, "its start and duration do not add up to its end. Correct them, or remove one")
        if not offset_s and duration_s is None and channel is None:
            return None
        if offset_s < 0 or (duration_s is not None and duration_s < 0):
            raise self._error(place, "offset_s and duration_s must be 0 or more")
        if offset_s + (duration_s or 0) > MOST_TIME_S:
            raise self._error(place, f"it reaches beyond {MOST_TIME_S:,} s, which is the limit. Give times in seconds")
        if channel is not None and not (0 <= channel <= MOST_CHANNEL and channel.is_integer()):
            raise self._error(place, f"channel is {row['channel']}. Count the file's channels from 0")
        return Part.at(offset_s, duration_s, None if channel is None else int(channel))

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
