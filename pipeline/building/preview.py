"""`noisemill plan`: what a build would give and cost, without writing anything."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ...common.errors import UserError
from ...common.files import Location
from ...common.out_folders import free_bytes
from ...common.progress import stage
from ...manifests.clips import Clip
from ...manifests.scan_jobs import is_kept_by_scan
from ...recipes.embeddings import EncoderChoice
from ...recipes.schema import Recipe
from ...recipes.voices import VoiceKeys
from ..dataset.folder import Dataset
from ..dataset.records.description import Contents
from ..executor.ray_executor import Executor
from ..samples.plan import SplitPlanner
from .estimates.build_time import BuildTime, estimate_time
from .estimates.encoder_costs import EncoderCosts, estimate_encoders
from .estimates.forecast import Forecast, forecast_reuse
from .estimates.size import estimate_bytes
from .output.output_folder import CLIP_STORE
from .planning.rendered_clips import clips_to_render
from .planning.reuse import EarlierDataset
from .sources.clip_store import ClipStore, store_bytes
from .sources.embedded_voices import start_with_voices
from .sources.freezing import with_frozen
from .sources.source_cache import SourceCache
from .sources.survey import Scan, check_sources, list_sources, scan_sources, survey, workspace_in
from .writing.clip_writer import stored_bytes


@dataclass(frozen=True)
class Preview:
    """`plan --json` prints these, with the keys of `description` at the top and `time` as `estimated_time`."""

    description: Contents
    estimated_bytes: dict[str, int]  # By split: its shards, and its audio in `_remix/`.
    store_bytes: int  # The most that the clip store takes beside the dataset, until the build ends.
    free_bytes: int | None  # None at a URL.
    time: BuildTime
    reuse: Forecast | None  # With a dataset to reuse.
    encoder_costs: EncoderCosts
    provisional: str | None  # Why the encoder of voices did not load, so that a build's splits may differ.


def preview_build(recipe: Recipe, out: Location, executor: Executor, reuse: Dataset | None = None) -> Preview:
    with tempfile.TemporaryDirectory() as folder:
        return _preview(with_frozen(recipe, reuse), out, executor, reuse, Path(folder))


def _preview(recipe: Recipe, out: Location, executor: Executor, reuse: Dataset | None, scratch: Path) -> Preview:
    cache = SourceCache([reuse.folder] if reuse else [], stands_in=True)
    workspace = workspace_in(scratch, recipe, executor)
    check_sources(recipe, workspace, cache)
    encoder_costs = estimate_encoders(recipe)
    identities, unchecked = _identities(recipe, reuse, executor) if reuse else ({}, None)
    earlier, forecast = EarlierDataset(reuse, identities) if reuse else None, None
    voice_encoder, provisional, to_survey = None, None, recipe
    try:
        _, voice_encoder = start_with_voices({}, recipe, executor, cache)
    except UserError as error:  # A plan is often made where the weights cannot be had.
        splitting = recipe.splits.model_copy(update={"voices": VoiceKeys(encoder=None)})
        provisional, to_survey = str(error), recipe.model_copy(update={"splits": splitting})
    started = time.monotonic()
    is_filled = bool(earlier and earlier.copy_simulated(recipe, workspace.folder, executor.map))
    listings = list_sources(recipe, replace(workspace, is_filled=is_filled), cache)
    scan = scan_sources(listings, recipe, executor.map, cache.scans)
    store = ClipStore(scratch / CLIP_STORE, executor.map, reuse, bool(earlier and earlier.is_same_code))
    surveyed = survey(scan, to_survey, executor, store, reuse, cache.comparisons, voice_encoder)
    splits, scan_s = surveyed.splitting.splits, time.monotonic() - started
    store_size = store_bytes([*_kept_by_scan(scan, recipe), *chain(*surveyed.used_clips().values())])
    if earlier:
        earlier.check(executor.map)
        store.fill(clips_to_render([SplitPlanner(split, recipe) for split in splits], store.lacking, earlier))
        forecast = replace(forecast_reuse(recipe, splits, earlier, executor), unchecked_encoders=unchecked)
        copied = sum(records.totals.samples for records in surveyed.frozen.values())
        forecast = replace(forecast, kept=forecast.kept + copied, removed=forecast.removed - copied)
    with stage(executor.progress, "Timing a few mixtures"):
        build_time = estimate_time(recipe, splits, store, scan_s, executor.cpus, forecast)
    contents, stored = surveyed.contents(), stored_bytes(recipe, splits)
    sizes = {name: size + stored.get(name, 0) for name, size in estimate_bytes(recipe, contents.splits).items()}
    shards = reuse.description.shards if reuse else ()
    sizes |= {name: sum(shard.bytes for shard in shards if shard.split == name) for name in surveyed.frozen}
    return Preview(contents, sizes, store_size, free_bytes(out), build_time, forecast, encoder_costs, provisional)


def _kept_by_scan(scan: Scan, recipe: Recipe) -> Iterator[Clip]:
    for scanned in scan.sources:
        for clip in scanned.clips:
            if (blob := clip.scanned.blob) and is_kept_by_scan(scanned.source, recipe, blob):
                yield clip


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
