"""`plan` and `build`, with their summaries."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from ..pipeline.api import run_build
from ..pipeline.builder import Built
from ..pipeline.dataset import DESCRIPTION, REPORT, Dataset
from ..pipeline.estimate import estimate_bytes, free_bytes
from ..pipeline.files import locate
from ..pipeline.progress import progress_bars
from ..pipeline.reuse import EarlierDataset, read_cache
from ..pipeline.survey import list_sources, scan_sources, survey
from ..recipes.corpora.base import Workspace
from ..recipes.schema import Recipe
from .auditing import show_audit
from .cluster import start_executor
from .output import say, show_table

# Whole segments seldom add up to a cap exactly.
SHORTFALL = 0.95


def plan_and_report(recipe: Recipe, out: str, workers: int | None, reuse: str | None) -> None:
    folder, earlier = locate(out), EarlierDataset(Dataset(reuse), {}) if reuse else None
    for source in recipe.sources:
        source.check()
    with tempfile.TemporaryDirectory() as rooms, start_executor(workers, None) as executor:
        listings = list_sources(recipe, Workspace(recipe.seed, recipe.sample_rate, Path(rooms), executor.map))
        scan = scan_sources(listings, recipe, executor.map, read_cache(earlier.folder) if earlier else None)
        description = survey(scan, recipe, executor.map, earlier.splits() if earlier else None).describe()
    sizes = estimate_bytes(recipe, description["splits"])
    _show_contents(description, sizes, "estimated size")
    if (free := free_bytes(folder)) is not None:
        verdict = "" if free >= sum(sizes.values()) else " That is too little, so a build there would be refused."
        say(f"The disk of {folder.resolve()} has {decimal(free)} free.{verdict}")


def build_and_report(
    recipe: Recipe, out: str | Path, workers: int | None, address: str | None = None, reuse: str | None = None
) -> Dataset:
    started, folder = time.monotonic(), locate(out)
    earlier = Dataset(reuse) if reuse else None
    dataset, built = run_build(recipe, folder, workers, address, earlier, progress_bars())
    description = dataset.description
    sizes: Counter[str] = Counter()
    for shard in description["shards"]:
        sizes[shard["split"]] += shard["bytes"]
    _show_contents(description, sizes, "size")
    if replaced := description["replaced_noise_crops"]:
        say(f"Replaced {replaced} silent noise crop(s).")
    if built is None:
        say(f"{folder} already holds this dataset. Nothing was written.")
        return dataset
    _show_savings(built, earlier)
    show_audit(built.audit, voices=3)
    elapsed, written = time.monotonic() - started, len(description["shards"]) - built.tally.kept_shards
    say(f"Wrote {written} shard(s) in {elapsed:.0f} s. {folder / DESCRIPTION} describes them.")
    say(f"To see and hear the dataset, open {folder / REPORT}")
    return dataset


def _show_contents(description: Mapping[str, Any], sizes: Mapping[str, int], size_heading: str) -> None:
    totals = description["splits"]
    rows = [
        [
            name,
            f"{own['samples']:,}",
            f"{own['seconds'] / 3600:,.3f}",
            *map(str, own["groups"].values()),
            decimal(sizes[name]),
        ]
        for name, own in totals.items()
    ]
    samples, seconds = (sum(own[key] for own in totals.values()) for key in ("samples", "seconds"))
    rows.append(["all", f"{samples:,}", f"{seconds / 3600:,.3f}", "", "", "", decimal(sum(sizes.values()))])
    show_table(["split", "samples", "hours", "speakers", "noises", "rooms", size_heading], rows)
    for reason, entry in description["skipped"].items():
        say(f"Skipped {entry['count']} {reason}, such as {entry['files'][0]}")
    if trimmed_seconds := description["trimmed_seconds"]:
        say(f"Left out {trimmed_seconds:,.1f} s of long recordings that held no speech or fitted no segment.")
    if copies := [join for join in description.get("joins", ()) if join["files"]]:
        say(f"Joined groups over {len(copies):,} recording(s) found twice, such as {' and '.join(copies[0]['files'])}")
    for key, hours in description.get("hours", {}).items():
        if hours["given"] < SHORTFALL * hours["asked"]:
            say(f"{key} allows {hours['asked']:,g} hours, and the sources give {hours['given']:,.3f}.")


def _show_savings(built: Built, earlier: Dataset | None) -> None:
    tally = built.tally
    if tally.kept_shards:
        say(f"Kept {tally.kept_shards:,} shard(s) that an earlier run had finished.")
    if earlier:
        say(f"Reused {earlier.folder}: its splits, and its scan of {built.cached_files:,} unchanged file(s).")
        for kind in sorted(tally.copied + tally.computed):
            say(f"Copied {tally.copied[kind]:,} {kind} embedding(s), and computed {tally.computed[kind]:,}.")
