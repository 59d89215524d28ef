"""`plan` and `build`, with their summaries."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from ..pipeline.builder import build_dataset
from ..pipeline.dataset import DESCRIPTION, Dataset
from ..pipeline.estimate import estimate_bytes
from ..pipeline.executor import local_executor
from ..pipeline.output_folder import check_output
from ..pipeline.progress import progress_bars
from ..pipeline.survey import survey
from ..recipes.schema import Recipe
from .output import say, show_table


def plan_and_report(recipe: Recipe, workers: int | None) -> None:
    with (
        tempfile.TemporaryDirectory() as rooms,
        progress_bars() as progress,
        local_executor(workers, progress) as executor,
    ):
        found = survey(recipe, Path(rooms), executor.map)
    totals = found.split_totals()
    _show_splits(totals, estimate_bytes(recipe, totals), "estimated size")
    _show_left_out(found.skipped(), found.trimmed_seconds())


def build_and_report(recipe: Recipe, out: Path, workers: int | None) -> Dataset:
    started = time.monotonic()
    check_output(out, recipe)  # Before Ray takes its seconds to start.
    with progress_bars() as progress, local_executor(workers, progress) as executor:
        dataset, is_new = build_dataset(recipe, out, executor)
    description = dataset.description
    sizes: Counter[str] = Counter()
    for shard in description["shards"]:
        sizes[shard["split"]] += shard["bytes"]
    _show_splits(description["splits"], sizes, "size")
    _show_left_out(description["skipped"], description["trimmed_seconds"])
    if replaced := description["replaced_noise_crops"]:
        say(f"Replaced {replaced} silent noise crop(s).")
    if is_new:
        elapsed = time.monotonic() - started
        say(f"Wrote {len(description['shards'])} shard(s) in {elapsed:.0f} s. {out / DESCRIPTION} describes them.")
    else:
        say(f"{out} already holds this dataset. Nothing was written.")
    return dataset


def _show_splits(totals: Mapping[str, Mapping[str, Any]], sizes: Mapping[str, int], size_heading: str) -> None:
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


def _show_left_out(skipped: Mapping[str, Mapping[str, Any]], trimmed_seconds: float) -> None:
    for reason, entry in skipped.items():
        say(f"Skipped {entry['count']} {reason}, such as {entry['files'][0]}")
    if trimmed_seconds:
        say(f"Left out {trimmed_seconds:,.1f} s of long recordings that held no speech or fitted no segment.")
