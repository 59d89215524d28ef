"""Reads CSV, TSV and JSON Lines as programs and spreadsheets save them. Every value stays text.

It uses `csv`, since DuckDB's and Arrow's readers take an unclosed quotation mark for one long cell, and lose its rows.
"""

import csv
import functools
import io
import itertools
import json
import re
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Any

from ...common.errors import UserError
from ...common.streams.objects import refuse_credentials
from ...common.streams.tree import Tree
from .cells import Cell, CommaCell

Row = dict[str, str]
DELIMITERS = "\t,;|"
HEADER_WITHIN_LINES = 50
NOT_UTF8 = "is not UTF-8 text. In a spreadsheet, save it as `CSV UTF-8`."
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
AUDIO_SUFFIX = re.compile(r"\.(?:wav|flac|mp3|ogg|opus|m4a|aac|webm)\b", re.IGNORECASE)


class Compound(Cell):
    """JSON's true, false, list or object, as JSON."""


@functools.lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """`Location ID` and `location-id` are `location_id`."""
    return re.sub(r"[\s_-]+", "_", heading.replace("\ufeff", "").strip().strip('"').casefold())


def read_rows(path: str, keys: Collection[str], wanted: Container[str], tree: Tree) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, with its line number: those of the `wanted` columns that the table has.

    The header is the first line with one of `keys`, which also shows the delimiter.
    """
    try:
        with tree.open(path) as data:
            file = io.TextIOWrapper(data, encoding="utf-8-sig")
            is_json = path.lower().endswith((".jsonl", ".ndjson", ".json"))
            yield from _json_rows(path, file, wanted) if is_json else _delimited_rows(path, file, keys, wanted)
    except UnicodeDecodeError:
        raise UserError(f"{path} {NOT_UTF8}") from None


def _json_rows(path: str, lines: Iterable[str], wanted: Container[str]) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, 1):
        if line.strip() and (row := json_row(f"{path}, line {number}", line, wanted)) is not None:
            yield number, row


def json_row(place: str, text: str, wanted: Container[str]) -> Row | None:
    """None for an empty object."""
    try:
        # As pairs, so that a repeated key shows.
        pairs: Any = json.loads(text, parse_int=Cell, parse_float=Cell, parse_constant=Cell, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        pairs = getattr(error, "msg", "nested too deeply")
    if not isinstance(pairs, tuple):
        cause = f" ({pairs})" if isinstance(pairs, str) else ""
        raise UserError(f"{place}: not a JSON object{cause}. Write one whole object to a line.")
    row = {}
    for name, position in column_positions(place, [key for key, _ in pairs], wanted).items():
        key, value = pairs[position]
        if not isinstance(value, str | None):
            value = Compound(json.dumps(json.loads(text)[key], ensure_ascii=False))
        row[name] = value if isinstance(value, Cell) else (value or "").strip()
    return row if pairs else None


def _delimited_rows(
    path: str, lines: Iterator[str], keys: Collection[str], wanted: Container[str]
) -> Iterator[tuple[int, Row]]:
    header_line, delimiter, headings = _find_header(path, lines, keys)
    positions = column_positions(f"{path}, line {header_line}", headings, wanted)
    while not headings[-1].strip():
        headings.pop()
    names = [column_name(heading) for heading in headings]
    is_raw, as_cell = False, CommaCell if delimiter == ";" else Cell
    # Between tabs or bars, programs leave quotation marks as they are, unbalanced ones too. Spreadsheets quote.
    if delimiter in "\t|":
        lines, trial = itertools.tee(lines)
        is_raw = not _is_quoted(trial, delimiter)
        del trial  # Or every line would be kept for it.
    may_be_quoted = is_raw and delimiter == "\t"
    quoting: Any = csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            last = header_line + reader.line_num
            if last > number and any(_has_swallowed_rows(cell, delimiter) for cell in cells):
                raise csv.Error("a quotation mark is not closed, and takes in the rows after it")
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"it has more cells than the header's {len(names)}")
            is_header_again = bool(cells) and column_name(cells[0]) == names[0] != ""
            is_header_again = is_header_again and list(map(column_name, cells[: len(names)])) == names
            if any(cell.strip() for cell in cells) and not is_header_again:
                cells += [""] * (len(names) - len(cells))
                yield number, {name: as_cell(_value(cells[at], may_be_quoted)) for name, at in positions.items()}
            number = last + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: {error}. A cell that holds {delimiter!r} or a quotation mark must be in "
            "quotation marks, with its own doubled."
        ) from None


def _is_quoted(lines: Iterable[str], delimiter: str) -> bool:
    """Whether all the quotation marks of a table can be CSV's own."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return not any("\n" in cell and delimiter in cell for cells in rows for cell in cells)
    except csv.Error:
        return False


def _has_swallowed_rows(cell: str, delimiter: str) -> bool:
    """Whether a cell of several lines names a file, as the rows do between a stray mark and the next."""
    first, line_break, rest = cell.partition("\n")
    return bool(AUDIO_SUFFIX.search(rest) or (line_break and delimiter in first and AUDIO_SUFFIX.search(first)))


def _find_header(path: str, lines: Iterator[str], keys: Collection[str]) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN_LINES), 1):
        first = first or line.strip()
        if "\0" in line:
            raise UserError(f"{path} {NOT_UTF8}")
        # The comma goes first for a table of one column, which shows no delimiter.
        for delimiter in sorted(DELIMITERS, key=lambda delimiter: (delimiter not in line, delimiter != ",")):
            headings = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            if any(column_name(heading) in keys for heading in headings):
                return number, delimiter, headings
    refuse_credentials(first)
    start = f"It starts with {first[:80]!r}" if first else "It is empty"
    raise UserError(
        f"{path}: no header names a column {min(keys, key=len)}. {start}. "
        "Put the columns' names above the rows, between commas, semicolons or tabs."
    )


def column_positions(place: str, headings: list[str], wanted: Container[str]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, name in enumerate(map(column_name, headings)):
        if name in wanted and positions.setdefault(name, position) != position:
            raise UserError(f"{place}: two columns are named {name}. Rename or remove one.")
    return positions


def _value(cell: str, may_be_quoted: bool) -> str:
    cell = cell.strip()
    if may_be_quoted and (quoted := QUOTED.fullmatch(cell)):
        cell = quoted[1].replace('""', '"').strip()
    # How a spreadsheet is told to keep the zeros of 007.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
