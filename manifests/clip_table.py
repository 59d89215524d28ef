"""Clips as a table of columns, for the filters that choose among them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..recipes.filters import matching
from .clips import ENHANCED_BY, Clip
from .recordings import SourceRecording

FACTS = pa.schema(
    {
        "source": pa.string(),
        "path": pa.string(),
        "group": pa.string(),
        "language": pa.string(),
        "text": pa.string(),
        "duration_s": pa.float64(),
        "snr_db": pa.float64(),
        "rt60_s": pa.float64(),
        ENHANCED_BY: pa.string(),
    }
)


def table_of(rows: Sequence[Mapping[str, Any]], known: pa.Schema) -> pa.Table:
    """The `known` columns, then every other that some row has, by name and in the type of its values."""
    table = pa.Table.from_pylist(rows, known)
    for name in sorted({name for row in rows for name in row} - set(known.names)):
        table = table.append_column(name, pa.array([row.get(name) for row in rows]))
    return table


def clip_table(clips: Sequence[SourceRecording]) -> tuple[list[tuple[int, Clip]], pa.Table]:
    """A row for each segment, and for each row its clip's position and the segment itself."""
    segments = [(number, segment) for number, clip in enumerate(clips) for segment in clip.all_segments()]
    return segments, table_of([_row(clips[number], segment) for number, segment in segments], FACTS)


def matching_clips(clips: Sequence[SourceRecording], condition: str, where: str) -> list[bool]:
    """Whether each has a segment that meets the condition. `where` names the recipe's key, for messages."""
    segments, table = clip_table(clips)
    met = {number for (number, _), is_met in zip(segments, matching(table, condition, where), strict=True) if is_met}
    return [number in met for number in range(len(clips))]


def _row(clip: Clip, segment: Clip) -> dict[str, Any]:
    return {
        **{name: getattr(clip, name) for name in ("source", "path", "group", "language", "text", "rt60_s")},
        "duration_s": segment.duration_s,
        "snr_db": clip.pair.snr_db if clip.pair else None,
        **segment.measures,
        **clip.columns,
    }
