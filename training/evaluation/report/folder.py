"""An evaluation's folder: who may write to it, and its files."""

import csv
import errno
import hashlib
import io
import json
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....common.errors import UserError
from ....common.file_hashes import file_sha256
from ....common.files import (
    Location,
    append_bytes,
    copy_file,
    read_if_present,
    without_credentials,
    write_bytes,
)
from ....common.locks import Check
from ....common.out_folders import FolderKind
from ....pipeline.dataset.folder import REPORT
from ....pipeline.executor.ray_executor import Executor
from ..results import Difference, Failure, Mean, Results
from .tables import latex, markdown

# The marker lists the hash of each result that was ever written.
MARKER, LOCK = ".noisemill-evaluation", ".lock"
EVALUATION = FolderKind("evaluation", lock=LOCK, marker=MARKER)
AUDIO, CACHE = "audio", "scores.sqlite"
SUMMARY, DIFFERENCES, FAILURES, SCORES = "summary.csv", "differences.csv", "failures.csv", "scores.parquet"
MARKDOWN, LATEX, DESCRIPTION = "tables.md", "tables.tex", "evaluation.json"
SPECTROGRAMS, STEPS = "spectrograms.png", "steps.png"
RESULTS = (SUMMARY, DIFFERENCES, FAILURES, SCORES, MARKDOWN, LATEX, DESCRIPTION, SPECTROGRAMS, STEPS, REPORT)
SCORES_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("system", "run", "file", "metric"), pa.string()),
        "value": pa.float64(),
        "weight": pa.int64(),
        "is_compared": pa.bool_(),
        **dict.fromkeys(("failure", "transcript", "reference_text", "split", "speaker", "language"), pa.string()),
        **dict.fromkeys(("snr_db", "seconds"), pa.float64()),
        "is_reverberant": pa.bool_(),
        "mixture": pa.string(),
        "sample_rate": pa.int64(),
    }
)


@contextmanager
def claim_folder(
    out: Location, inputs: Iterable[Location], executor: Executor
) -> Iterator[tuple[sqlite3.Connection, Check]]:
    """Gives the cache of measurements, and the check of the lock."""
    EVALUATION.mark(out, [("what is being scored", folder) for folder in inputs])
    executor.require_shared(out.absolute() / MARKER)
    with (
        EVALUATION.locked(out) as check_lock,
        _on_a_disk(out / CACHE, check_lock) as path,
        closing(sqlite3.connect(path)) as cache,
    ):
        _refuse_foreign(out)
        try:
            # With the lock held, the log needs no shared memory, which network file systems lack.
            cache.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            yield cache, check_lock
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, str(error), path) from error
            raise UserError(f"{out / CACHE}: {error}. If it is damaged, remove it to score again.") from None


@contextmanager
def _on_a_disk(cache: Location, check_lock: Check) -> Iterator[Path]:
    """SQLite cannot open a URL. It gets a copy, which is sent back however the work ends, short of a kill."""
    if isinstance(cache, Path):
        yield cache
        return
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, CACHE)).write_bytes(read_if_present(cache))
        try:
            yield copy
        finally:
            check_lock()
            copy_file(copy, cache)


def write_results(results: Results, scores: Sequence[Mapping[str, Any]], description: Mapping[str, Any]) -> None:
    texts = {
        SUMMARY: _csv(Mean, results.summary),
        DIFFERENCES: _csv(Difference, results.differences),
        FAILURES: _csv(Failure, results.failures),
        MARKDOWN: markdown(results),
        LATEX: latex(results),
        DESCRIPTION: json.dumps(description, indent=1, ensure_ascii=False, default=without_credentials) + "\n",
    }
    for name, text in texts.items():
        write_result(results.folder / name, text.encode(errors="backslashreplace"))
    schema = SCORES_SCHEMA.with_metadata({"models": json.dumps(results.models)})
    pq.write_table(pa.Table.from_pylist(scores, schema), table := pa.BufferOutputStream())
    write_result(results.folder / SCORES, table.getvalue().to_pybytes())


def write_result(path: Location, content: bytes) -> Location:
    append_bytes(path.with_name(MARKER), f"{hashlib.sha256(content).hexdigest()}\n".encode())
    write_bytes(path, content)
    return path


def _refuse_foreign(out: Location) -> None:
    present = {path: file_sha256(path) for name in RESULTS if (path := out / name).exists()}
    if not (written := (out / MARKER).read_text().split()) and out / DESCRIPTION in present:
        # An earlier release's folder has no list.
        (out / MARKER).write_text("".join(f"{sha256}\n" for sha256 in present.values()))
    elif foreign := [path for path, sha256 in present.items() if sha256 not in written]:
        raise UserError(
            f"{foreign[0]} would be replaced, and is not as `noisemill evaluate` left it. Rename it, or remove it."
        )


def _csv(kind: type, rows: Iterable[Any]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(field.name for field in fields(kind))
    for row in rows:
        writer.writerow(map(_cell, astuple(row)))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # A spreadsheet would take it for a formula.
    return round(value, 6) if isinstance(value, float) else value
