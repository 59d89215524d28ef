"""`noisemill plan`: what a build would give and cost, without writing anything."""

import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...common.errors import UserError
from ...common.files import Location
from ...common.out_folders import free_bytes
from ...common.progress import stage
from ...recipes.corpora.base import Workspace
from ...recipes.embeddings import EncoderChoice
from ...recipes.schema import Recipe
from ..dataset.folder import Dataset
from ..dataset.records.description import Contents
from ..executor.ray_executor import Executor
from .estimates.build_time import BuildTime, estimate_time
from .estimates.encoder_costs import EncoderCosts, estimate_encoders
from .estimates.forecast import Forecast, forecast_reuse
from .estimates.size import estimate_bytes
from .planning.reuse import EarlierDataset, read_cache
from .sources.survey import list_sources, scan_sources, survey
from .writing.clip_writer import stored_bytes


@dataclass(frozen=True)
class Preview:
    description: Contents
    estimated_bytes: dict[str, int]  # By split.
    free_bytes: int | None  # None at a URL.
    time: BuildTime
    reuse: Forecast | None  # With a dataset to reuse.
    encoder_costs: EncoderCosts


def preview_build(recipe: Recipe, out: Location, executor: Executor, reuse: Dataset | None = None) -> Preview:
    for source in recipe.sources:
        source.check()
    encoder_costs = estimate_encoders(recipe)
    identities, unchecked = _identities(recipe, reuse, executor) if reuse else ({}, None)
    earlier, forecast = EarlierDataset(reuse, identities) if reuse else None, None
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as rooms:
        is_filled = bool(earlier and earlier.copy_simulated(recipe, Path(rooms), executor.map))
        listings = list_sources(
            recipe, Workspace(recipe.seed, recipe.sample_rate, Path(rooms), executor.map, is_filled)
        )
        scan = scan_sources(listings, recipe, executor.map, read_cache(earlier.folder) if earlier else None)
        surveyed = survey(scan, recipe, executor, reuse)
        splits, scan_s = surveyed.splitting.splits, time.monotonic() - started
        if earlier:
            earlier.check(executor.map)
            forecast = replace(forecast_reuse(recipe, splits, earlier, executor), unchecked_encoders=unchecked)
        with stage(executor.progress, "Timing a few mixtures"):
            build_time = estimate_time(recipe, splits, scan_s, executor.cpus, forecast)
    contents, stored = surveyed.contents(), stored_bytes(recipe, splits)
    sizes = {name: size + stored[name] for name, size in estimate_bytes(recipe, contents.splits).items()}
    return Preview(contents, sizes, free_bytes(out), build_time, forecast, encoder_costs)


def _identities(recipe: Recipe, old: Dataset, executor: Executor) -> tuple[dict[str, dict[str, Any]], str | None]:
    """Of the recipe's encoders, as far as they bear on reuse, and why they had to be assumed, if so."""
    chosen, theirs = recipe.embeddings.chosen, old.description.encoders
    identities: dict[str, dict[str, Any]] = {
        kind: {"fingerprint": None, "storage": choice.storage} for kind, choice in chosen.items()
    }
    alike = {
        kind: choice.model_copy(update={"speedups": ()})  # They need a GPU, and leave the fingerprint as it is.
        for kind, choice in chosen.items()
        if kind in theirs and theirs[kind].encoder == choice.encoder
    }
    if not alike:
        return identities, None
    import torch

    from ..encoders.embedder import Embedder

    try:
        with stage(executor.progress, "Checking the encoders"):
            return identities | Embedder(alike, torch.device("cpu")).identities(), None
    except UserError as error:  # A plan is often made on a smaller machine than the build.
        for kind, choice in alike.items():
            recorded = EncoderChoice.recorded(theirs[kind].model_dump(), trusted=[choice.encoder])
            if (recorded.model, recorded.arguments, recorded.precision) == (
                choice.model,
                choice.arguments,
                choice.precision,
            ):
                identities[kind]["fingerprint"] = theirs[kind].fingerprint
        return identities, str(error)
