"""The one table of what a dataset, a recipe or a folder holds. A run keeps those of the datasets that it trained on."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....manifests.duplicates.fingerprints import VERSION
from ....manifests.duplicates.matching import RecordingEntry
from ....manifests.duplicates.voices import Voiceprints

RECORDINGS = "recordings.parquet"
# A row for each file or part, for each pair's noise, and for each group that has no file. `RecordingEntry` says what
# the columns hold. A column `voice:METHOD` follows for each method, with voiceprints of some of each speaker's files.
SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "group": pa.string(),
        "splits": pa.list_(pa.string()),
        "is_official": pa.bool_(),
        "name": pa.string(),
        "sha256": pa.string(),
        "fingerprint": pa.large_binary(),
        "role": pa.string(),
        "clean_sha256": pa.string(),
    }
)
VOICE = "voice:"
PAIR_NOISE = "pair_noise"  # The role of what a pair adds to its clean side. It has the pair's name, and is no file.
IS_PAIR_NOISE = pc.field("role") == PAIR_NOISE


class Terms(NamedTuple):
    """What a table's splits are for, and what its build knew of its groups."""

    id: str = ""  # Of the dataset.
    training: Sequence[str] = ("train",)
    held_out: Sequence[str] = ()
    official: Sequence[str] = ()  # Splits that may share nothing, whatever `disjoint` says.
    disjoint: Sequence[str] = ("speaker", "noise", "room")
    joins: Sequence[Sequence[str]] = ()
    ties: Sequence[Sequence[str]] = ()
    voice_keys: Mapping[str, str] | None = None  # The encoder and model that heard its voices, if any did.
    gaps: Sequence[str] = ()  # What the table lacks, as sentences.
    is_unrecorded: bool = False  # It stands for weights of whose training nothing is known.


@dataclass(frozen=True)
class Holdings:
    table: pa.Table
    terms: Terms

    @property
    def has_pairs(self) -> bool:
        return PAIR_NOISE in pc.unique(self.table["role"]).to_pylist()

    @property
    def voice_methods(self) -> set[str]:
        return {name.removeprefix(VOICE) for name in self.table.column_names if name.startswith(VOICE)}

    def voices(self, method: str) -> dict[str, list[bytes]]:
        """By speaker."""
        rows, voices = self.table.select(["group", VOICE + method]).drop_null(), defaultdict(list)
        for group, voiceprint in zip(*rows.to_pydict().values(), strict=True):
            voices[group].append(voiceprint)
        return {group: voiceprints for group, voiceprints in voices.items() if any(voiceprints)}


def tabulate(recordings: Sequence[RecordingEntry], voiceprints: Voiceprints | None = None) -> pa.Table:
    table = pa.table([[recording[column] for recording in recordings] for column in range(len(SCHEMA))], SCHEMA)
    for method, by_name in sorted((voiceprints or {}).items()):
        column = [by_name.get(recording.name) if recording.kind == "speaker" else None for recording in recordings]
        table = table.append_column(VOICE + method, pa.array(column, pa.large_binary()))
    return table


def entries_of(table: pa.Table) -> list[RecordingEntry]:
    columns = table.select([name for name in SCHEMA.names if name in table.column_names]).to_pydict()
    return list(map(RecordingEntry, *(columns | {"splits": map(tuple, columns["splits"])}).values()))


def write_table(table: pa.Table, file: IO[bytes], **metadata: str) -> None:
    table = table.replace_schema_metadata({"version": str(VERSION), **metadata})
    pq.write_table(table, file, use_dictionary=["kind", "group", "role"], write_statistics=False)


def comparable(table: pa.Table) -> pa.Table:
    """A table that was read, without its fingerprints if another method took them."""
    if int(table.schema.metadata[b"version"]) == VERSION:
        return table
    blanks = pa.repeat(pa.scalar(b"", pa.large_binary()), len(table))
    return table.set_column(table.column_names.index("fingerprint"), "fingerprint", blanks)


def write_holdings(parts: Iterable[Holdings], file: IO[bytes]) -> None:
    """A run's table: those of its datasets end to end, each once. The file's metadata has their lengths and terms."""
    parts = list({part.terms.id or id(part): part for part in parts}.values())
    listed = [
        {"rows": len(part.table), "columns": part.table.column_names, "terms": part.terms._asdict()} for part in parts
    ]
    table = pa.concat_tables((part.table for part in parts), promote_options="default")
    write_table(table, file, datasets=json.dumps(listed))


def read_holdings(data: bytes) -> list[Holdings]:
    table = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False)
    listed, table, parts = json.loads(table.schema.metadata[b"datasets"]), comparable(table), []
    for part in listed:
        parts.append(Holdings(table.slice(0, part["rows"]).select(part["columns"]), Terms(**part["terms"])))
        table = table.slice(part["rows"])
    return parts
