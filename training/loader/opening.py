"""Opens the datasets of a loader, and refuses those that cannot make one epoch."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Real
from pathlib import Path
from typing import Any

from upath import UPath

from ...common.errors import UserError
from ...common.seeding import digest
from ...pipeline.dataset.folder import GROUPED_FIELDS, Dataset
from .batches import AUDIO_FIELDS

Data = str | Path | UPath | Mapping[Any, float]

# Comparing two large corpora takes a while, and a job makes several loaders of them.
_found_apart: set[str] = set()


def open_datasets(data: Data) -> tuple[list[Dataset], list[float]]:
    """With their shares, which add up to 1."""
    weights: Mapping = {data: 1} if isinstance(data, str | Path | UPath) else data
    if not isinstance(weights, Mapping) or not weights:
        raise UserError(f"Give a dataset's folder or URL, or a dictionary of them with their weights, not {data!r}.")
    for folder, weight in weights.items():
        if not isinstance(weight, Real) or not 0 < float(weight) < math.inf:
            raise UserError(f"The weight of {folder} must be a number above 0, not {weight!r}.")
    first, *others = datasets = [Dataset(folder) for folder in weights]
    for other in others:
        if other.sample_rate != first.sample_rate:
            raise UserError(
                f"{first.folder} is at {first.sample_rate} Hz and {other.folder} is at {other.sample_rate} Hz, "
                "so they cannot share a batch. Build both with one sample_rate."
            )
    for pair in combinations(datasets, 2):
        _require_apart(*pair)
    return datasets, [float(weight / sum(weights.values())) for weight in weights.values()]


def require_same_fields(datasets: Sequence[Dataset], fields: Sequence[Sequence[str]]) -> None:
    """`fields` is what each dataset would serve."""
    first = datasets[0]
    for other, other_fields in zip(datasets[1:], fields[1:], strict=True):
        if unshared := set(other_fields) ^ set(fields[0]):
            raise UserError(
                f"Only one of {first.folder} and {other.folder} has the field {min(unshared)}. "
                "Name those that they share in `fields`, or build both with the same embeddings."
            )
        for field in sorted(set(other_fields) - {*AUDIO_FIELDS, "json"}):
            name = "speaker" if field in GROUPED_FIELDS else field
            ours, theirs = (dataset.description.encoders[name] for dataset in (first, other))
            if (ours.fingerprint, ours.storage == "float32") != (theirs.fingerprint, theirs.storage == "float32"):
                raise UserError(
                    f"The {name} embeddings of {first.folder} ({ours.model}, {ours.storage}) and of {other.folder} "
                    f"({theirs.model}, {theirs.storage}) differ in their encoder, its settings or their type. "
                    f"Leave {field} out of `fields`, or build both with the same embeddings."
                )


def _require_apart(one: Dataset, other: Dataset) -> None:
    from ...pipeline.dataset.provenance.leaks import Overlap  # It imports SciPy.
    from ...pipeline.dataset.provenance.recordings import holdings_of

    pair = digest(*(dataset.description.model_dump(mode="json") for dataset in (one, other)))
    if pair in _found_apart:
        return
    overlap = Overlap.of(holdings_of(one), holdings_of(other))
    advice = "Build one with --reuse of the other, which keeps each group in its split, or leave the shared source out."
    for trained, held, verdict in ((one, other, overlap.verdict()), (other, one, overlap.reversed().verdict())):
        verdict.refuse_leaks(trained.folder, held.folder, advice)
        for doubt in verdict.doubts(trained.folder, held.folder):
            warnings.warn(doubt, stacklevel=4)
    _found_apart.add(pair)
