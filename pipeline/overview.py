"""What `noisemill info` says of a dataset. It reads no shard and no index, and imports little."""

from pathlib import Path
from typing import Any

from .cards.summary import summarise_dataset
from .dataset.folder import DESCRIPTION, Dataset
from .files import Location, locate


def info(dataset: str | Path) -> dict[str, Any]:
    """The splits, sources, licences, embeddings and audit of a dataset, or how far an unfinished one has come."""
    folder = locate(dataset)
    if not (folder / DESCRIPTION).exists() and (progress := _progress(folder)):
        return {"kind": "dataset", "is_finished": False, **progress}
    return {"kind": "dataset", "is_finished": True, **summarise_dataset(Dataset(folder))}


def _progress(folder: Location) -> dict[str, Any] | None:
    from .building.locks import MARKER
    from .building.receipts import count_finished_shards

    return {"shards": count_finished_shards(folder)} if (folder / MARKER).exists() else None
