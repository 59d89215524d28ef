"""The rows of Parquet files, as a table's. The bytes of their audio columns are never fetched."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

from ....common.errors import UserError
from ....common.streams.archives import explaining_damage
from ....common.streams.objects import SMALL_REQUESTS_AT_ONCE, expect, in_threads, is_url
from ....common.streams.tree import Tree
from ..cells import Cell
from ..rows import Row, column_positions
from .columns import Headings
from .source import Packed


class _Column(NamedTuple):
    name: str  # In the file.
    read: str | None  # The part of it that is fetched.
    audio: str | None = None  # The part that holds the audio's bytes.


def read_parquet_rows(paths: Sequence[str], headings: Headings, tree: Tree) -> Iterator[Iterator[tuple[int, Row]]]:
    """For each file, its rows with their numbers, from 0."""
    tree.blobs(paths)
    for start in range(0, len(paths), SMALL_REQUESTS_AT_ONCE):
        for rows in in_threads(partial(_read, headings, tree), paths[start : start + SMALL_REQUESTS_AT_ONCE]):
            yield enumerate(rows)


def _read(headings: Headings, tree: Tree, path: str) -> list[Row]:
    import pyarrow.parquet as pq

    rows: list[Row] = []
    with tree.open(path, is_read_whole=False) as file, explaining_damage(path):
        table = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        columns = _columns(path, table.schema_arrow, headings)
        if any(column.audio for column in columns.values()) and tree.blobs([path])[path].member:
            raise UserError(f"{path} holds audio, and is itself in an archive. Unpack it.")
        fetched = [column.read for column in columns.values() if column.read]
        groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
        _expect_columns(file, groups, fetched)
        for number, group in enumerate(groups):
            data = table.read_row_group(number, fetched, use_threads=False).flatten()
            cells = {heading: _cells(path, column, data, group, first=len(rows)) for heading, column in columns.items()}
            rows += ({heading: values[row] for heading, values in cells.items()} for row in range(group.num_rows))
    return rows


def _columns(path: str, schema: Any, headings: Headings) -> dict[str, _Column]:
    """By heading. Lists, objects and bytes are no columns, unless they are the audio."""
    import pyarrow as pa

    columns, binary = {}, (pa.binary(), pa.large_binary(), pa.binary_view())
    for heading, position in column_positions(path, schema.names, headings).items():
        name, kind = schema.names[position], schema.types[position]
        parts = {part.name: part.type for part in kind} if pa.types.is_struct(kind) else {}
        meanings = {column for column, choices in headings.choices.items() if heading in choices}
        if meanings & {"path", "clean"} and "bytes" in parts:
            audio = None if parts["bytes"] == pa.null() else f"{name}.bytes"
            columns[heading] = _Column(name, f"{name}.path" if "path" in parts else None, audio)
        elif meanings & {"path", "clean"} and kind in binary:
            columns[heading] = _Column(name, None, name)
        elif not kind.num_fields and kind not in binary and not isinstance(kind, pa.BaseExtensionType):
            columns[heading] = _Column(name, name)
        elif meanings:
            raise UserError(f"{path}: its column {name} holds {kind}. It should hold text or numbers.")
    return columns


def _chunks(group: Any) -> dict[str, Any]:
    return {chunk.path_in_schema: chunk for chunk in map(group.column, range(group.num_columns))}


def _expect_columns(file: IO[bytes], groups: list[Any], names: list[str]) -> None:
    chunks = [chunk for group in groups for name, chunk in _chunks(group).items() if name in names]
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    expect(file, [(start, start + chunk.total_compressed_size) for start, chunk in zip(starts, chunks, strict=True)])


def _cells(path: str, column: _Column, data: Any, group: Any, first: int) -> list[str]:
    texts = _texts(data[column.read]) if column.read else [""] * group.num_rows
    if not column.audio:
        return texts
    # Hugging Face's column may hold only paths, which shows in its count of nulls.
    statistics = _chunks(group)[column.audio].statistics
    if column.read and statistics is not None and statistics.null_count == group.num_rows:
        return texts
    return [Packed.at(path, f"{column.name}/{row}", _file_name(text)) for row, text in enumerate(texts, first)]


def _texts(values: Any) -> list[str]:
    import pyarrow as pa

    is_typed = pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type)
    texts = values.cast(pa.large_string()).to_pylist()
    return [Cell("" if text in (None, "nan") else text) if is_typed else (text or "").strip() for text in texts]


def _file_name(written: str) -> str:
    """Where the file once lay, on its publisher's disk or at a URL, is no part of its name."""
    if is_url(written):
        return posixpath.basename(re.split(r"::|\?", written)[0])
    return posixpath.basename(written) if written.startswith("/") else written.removeprefix("./")
