"""`noisemill plan`: what a build would give and cost, without writing anything."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ...recipes.corpora.base import Workspace
from ...recipes.out_folders import free_bytes
from ...recipes.schema import Recipe
from ..dataset.description import Contents
from ..dataset.folder import Dataset
from ..executor.ray_executor import Executor
from ..files import Location
from ..progress import stage
from .build_time import BuildTime, estimate_time
from .estimate import estimate_bytes
from .reuse import EarlierDataset, read_cache
from .survey import list_sources, scan_sources, survey


@dataclass(frozen=True)
class Preview:
    description: Contents
    estimated_bytes: dict[str, int]  # By split.
    free_bytes: int | None  # None at a URL.
    time: BuildTime


def preview_build(recipe: Recipe, out: Location, executor: Executor, reuse: Dataset | None = None) -> Preview:
    earlier = EarlierDataset(reuse, {}) if reuse else None
    for source in recipe.sources:
        source.check()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as rooms:
        listings = list_sources(recipe, Workspace(recipe.seed, recipe.sample_rate, Path(rooms), executor.map))
        scan = scan_sources(listings, recipe, executor.map, read_cache(earlier.folder) if earlier else None)
        found = survey(scan, recipe, executor, reuse)
        scan_s = time.monotonic() - started
        with stage(executor.progress, "Timing a few mixtures"):
            build_time = estimate_time(recipe, found.splitting.splits, scan_s, executor.cpus)
    contents = found.contents()
    return Preview(contents, estimate_bytes(recipe, contents.splits), free_bytes(out), build_time)
