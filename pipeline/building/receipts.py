"""Ties each finished file of an unfinished build to the plan that made it."""

import json
from dataclasses import dataclass, field
from typing import Any

from ..files import Location, list_files, write_atomically

RECEIPTS = ".noisemill-receipts"
PROGRESS = f"{RECEIPTS}/progress"


@dataclass(frozen=True)
class Receipt:
    plan: str  # A hash of everything that shapes the file.
    entry: dict[str, Any]  # For dataset.json: at least `path` and `bytes`.
    rows: list[dict[str, Any]] = field(default_factory=list)  # For the index.
    computed: dict[str, int] = field(default_factory=dict)  # Embeddings, by kind.
    copied: dict[str, int] = field(default_factory=dict)


def receipt_path(path: str) -> str:
    return f"{RECEIPTS}/{path.rpartition('/')[2]}.json"


def write_receipt(dataset: Location, receipt: Receipt) -> Receipt:
    """To be called once the file is in place."""
    with write_atomically(dataset / receipt_path(receipt.entry["path"])) as file:
        file.write(json.dumps({name: getattr(receipt, name) for name in ("plan", "entry", "rows")}).encode())
    return receipt


def read_receipt(dataset: Location, path: str) -> Receipt:
    return Receipt(**json.loads((dataset / receipt_path(path)).read_bytes()))


def count_finished_shards(dataset: Location) -> int:
    return sum(name.endswith(".tar.json") for name in list_files(dataset / RECEIPTS))
