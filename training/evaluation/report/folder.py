"""An evaluation's folder: who may write to it, and its files."""

import csv
import hashlib
import io
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....common.errors import UserError
from ....common.file_hashes import file_sha256
from ....common.files import write_atomically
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
    }
)


@contextmanager
def claim_folder(out: Path, inputs: Iterable[Path], executor: Executor) -> Iterator[sqlite3.Connection]:
    """Gives the cache of measurements."""
    EVALUATION.mark(out, [("what is being scored", folder) for folder in inputs])
    executor.require_shared(out.absolute() / MARKER)
    with EVALUATION.locked(out), closing(sqlite3.connect(out / CACHE)) as cache:
        _refuse_foreign(out)
        try:
            # With the lock held, the log needs no shared memory, which network file systems lack.
            cache.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            yield cache
        except sqlite3.DatabaseError as error:
            raise UserError(f"{out / CACHE}: {error}. If it is damaged, remove it to score again.") from None


def write_results(results: Results, scores: Sequence[Mapping[str, Any]], description: Mapping[str, Any]) -> None:
    texts = {
        SUMMARY: _csv(Mean, results.summary),
        DIFFERENCES: _csv(Difference, results.differences),
        FAILURES: _csv(Failure, results.failures),
        MARKDOWN: markdown(results),
        LATEX: latex(results),
        DESCRIPTION: json.dumps(description, indent=1, ensure_ascii=False, default=str) + "\n",
    }
    for name, text in texts.items():
        write_result(results.folder / name, text.encode(errors="backslashreplace"))
    schema = SCORES_SCHEMA.with_metadata({"models": json.dumps(results.models)})
    pq.write_table(pa.Table.from_pylist(scores, schema), table := pa.BufferOutputStream())
    write_result(results.folder / SCORES, table.getvalue().to_pybytes())


def write_result(path: Path, content: bytes) -> Path:
    with path.with_name(MARKER).open("a") as marker:
        marker.write(f"{hashlib.sha256(content).hexdigest()}\n")
    with write_atomically(path) as file:
        file.write(content)
    return path


def _refuse_foreign(out: Path) -> None:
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
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # A spreadsheet would take it for a formula.
    return round(value, 6) if isinstance(value, float) else value
