"""What `noisemill info` says of a dataset. It reads no shard and no index, and imports little."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.files import Location, locate
from .cards.summary import summarise_dataset
from .dataset.folder import DESCRIPTION, Dataset


def info(dataset: str | Path) -> dict[str, Any]:
    """The splits, sources, licences, embeddings and audit of a dataset, or how far an unfinished one has come."""
    folder = locate(dataset)
    if not (folder / DESCRIPTION).exists() and (progress := _progress(folder)):
        return {"kind": "dataset", "is_finished": False, **progress}
    return {"kind": "dataset", "is_finished": True, **summarise_dataset(Dataset(folder))}


def _progress(folder: Location) -> dict[str, Any] | None:
    """`total_shards` is null until the sources are split, and `is_alive` if the lock cannot be read."""
    from ..common.error_log import last_error
    from .building.output.completion import PROGRESS, count_finished_shards
    from .building.output.locks import UNFINISHED, is_held

    if not (folder / UNFINISHED).exists():
        return None
    progress = {"stage": None, "total_shards": None}
    with suppress(FileNotFoundError):
        progress = json.loads((folder / PROGRESS).read_bytes())
    state = {"is_alive": is_held(folder), "last_error": last_error(folder)}
    return {"shards": count_finished_shards(folder), **progress, **state}
