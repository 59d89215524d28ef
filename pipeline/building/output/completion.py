"""Completion markers, which tie each finished file of an unfinished build to the plan that made it."""

import json
from dataclasses import dataclass, field
from typing import Any

from ....common.files import Location, list_files, write_atomically

COMPLETION_MARKERS = ".noisemill-receipts"
PROGRESS = f"{COMPLETION_MARKERS}/progress"


@dataclass(frozen=True)
class CompletionMarker:
    plan: str  # A hash of everything that shapes the file.
    entry: dict[str, Any]  # For dataset.json: at least `path` and `bytes`.
    rows: list[dict[str, Any]] = field(default_factory=list)  # For the index.
    computed: dict[str, int] = field(default_factory=dict)  # Embeddings, by kind.
    copied: dict[str, int] = field(default_factory=dict)


def marker_path(path: str) -> str:
    return f"{COMPLETION_MARKERS}/{path.rpartition('/')[2]}.json"


def write_marker(dataset: Location, marker: CompletionMarker) -> CompletionMarker:
    """To be called once the file is in place."""
    with write_atomically(dataset / marker_path(marker.entry["path"])) as file:
        file.write(json.dumps({name: getattr(marker, name) for name in ("plan", "entry", "rows")}).encode())
    return marker


def read_marker(dataset: Location, path: str) -> CompletionMarker:
    return CompletionMarker(**json.loads((dataset / marker_path(path)).read_bytes()))


def count_finished_shards(dataset: Location) -> int:
    return sum(name.endswith(".tar.json") for name in list_files(dataset / COMPLETION_MARKERS))
