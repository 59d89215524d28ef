"""The main facts of a finished dataset, from dataset.json and audit.json alone."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...common.errors import UserError
from ..dataset.folder import AUDIT, Dataset
from .licences import rank_licences

ID_DIGITS = 12


def summarise_dataset(dataset: Dataset) -> dict[str, Any]:
    """It is the same wherever the dataset lies."""
    description, recipe = dataset.description, dataset.as_mixed
    sizes: Counter[str] = Counter()
    for shard in description.shards:
        sizes[shard.split] += shard.bytes
    splits = {
        name: {
            "samples": split.samples,
            "hours": split.seconds / 3600,
            "bytes": sizes[name],
            "groups": split.groups,
            "is_test_set": split.is_test_set,
            "is_frozen": name in dataset.frozen_splits,
        }
        for name, split in description.splits.items()
    }
    sources = [
        {
            **source.model_dump(include={"name", "role", "corpus", "licence"}),
            "files": totals.files if (totals := description.sources.get(source.name)) else None,
            "hours": totals.seconds / 3600 if totals else None,
        }
        for source in recipe.sources
    ]
    return {
        "id": description.shards_hash[:ID_DIGITS],
        "format_version": description.format_version,
        "sample_rate": dataset.sample_rate,
        **{total: sum(split[total] for split in splits.values()) for total in ("samples", "hours", "bytes")},
        "shards": len(description.shards),
        "remix_bytes": sum(file.bytes for file in description.remix_files),
        "splits": splits,
        "disjoint": list(recipe.splits.disjoint),
        "sources": sources,
        "licences": rank_licences(sources),
        "distortions": sorted(
            {
                kind
                for name in splits
                if (distortions := recipe.mix_of(name).distortions)
                for kind in distortions.probabilities
            }
        ),
        "embeddings": {
            name: encoder.model_dump(include={"encoder", "model", "width", "frames_per_second", "storage"})
            for name, encoder in description.encoders.items()
        },
        "skipped": {reason: skipped.count for reason, skipped in description.skipped.items()},
        "audit": _audit(dataset),
    }


def frozen_notes(dataset: Dataset) -> Iterator[str]:
    for name in dataset.frozen_splits:
        note = f"The split {name} is frozen: later versions keep its samples byte for byte."
        if made := dataset.description.frozen.get(name):
            note += (
                f" An earlier version mixed it, with the seed {made.recipe.seed} and the recipe that dataset.json has "
                f"under frozen.{name}."
            )
            if unused := sorted({*made.encoders, *dataset.description.encoders} - {*dataset.encoders_of(name)}):
                note += f" It has other embeddings than the rest ({', '.join(unused)}), which noisemill does not serve."
        yield note


def _audit(dataset: Dataset) -> dict[str, Any] | None:
    """The one that ended the build, if it left one."""
    if not (dataset.folder / AUDIT).is_file():
        return None
    try:
        audit = json.loads(dataset.read_record(AUDIT))
        return {key: audit[key] for key in ("sound", "shared", "unproved")}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{dataset.folder / AUDIT} is damaged ({error}). Restore it or build again.") from None
