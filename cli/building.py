"""`plan` and `build`, with their summaries."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from ..pipeline.api import run_build
from ..pipeline.building.build_time import BuildTime
from ..pipeline.building.builder import Built
from ..pipeline.building.preview import preview_build
from ..pipeline.dataset.folder import DESCRIPTION, REPORT, Dataset
from ..pipeline.files import locate
from ..pipeline.progress import duration, progress_bars
from ..recipes.schema import Recipe
from .auditing import show_audit
from .cluster import start_executor
from .output import say, show_json, show_table

# Whole segments seldom add up to a cap exactly.
SHORTFALL = 0.95


def plan_and_report(recipe: Recipe, out: str, workers: int | None, reuse: str | None, as_json: bool = False) -> None:
    folder, earlier = locate(out), Dataset(reuse) if reuse else None
    with redirect_stdout(sys.stderr), start_executor(workers, None) as executor:  # Libraries print.
        preview = preview_build(recipe, folder, executor, earlier)
    sizes, free, timing = preview.estimated_bytes, preview.free_bytes, preview.time
    if as_json:
        estimate = asdict(timing) | {"on_cpus_s": timing.on_cpus_s, "with_one_gpu_s": timing.with_one_gpu_s}
        show_json(preview.description | {"estimated_bytes": sizes, "free_bytes": free, "estimated_time": estimate})
        return
    _show_contents(preview.description, sizes, "estimated size")
    if free is not None:
        verdict = "" if free >= sum(sizes.values()) else " That is too little, so a build there would be refused."
        say(f"The disk of {folder.resolve()} has {decimal(free)} free.{verdict}")
    _show_time(timing, is_reusing=earlier is not None)


def _show_time(timing: BuildTime, is_reusing: bool) -> None:
    say(f"A build would take roughly {duration(timing.on_cpus_s)} (h:mm:ss) on {timing.cpus} CPU(s) like these:")
    say(f"  {duration(timing.scan_s)} to scan and split, as this plan did")
    say(f"  {duration(timing.mixing_s)} to mix, write and audit, going by a few mixtures and with a fast disk")
    if timing.embedding_on_cpus_s:
        copied = ", if none is copied" if is_reusing else ""
        say(f"  {duration(timing.embedding_on_cpus_s)} for embeddings{copied}, going by the encoders' sizes")
        say(f"With one H100 too, roughly {duration(timing.with_one_gpu_s)}. Its speed is assumed, not measured.")


def build_and_report(
    recipe: Recipe,
    out: str | Path,
    workers: int | None,
    address: str | None = None,
    reuse: str | None = None,
    device: str | None = None,
    gpus: int | None = None,
    as_json: bool = False,
) -> Dataset:
    started, folder = time.monotonic(), locate(out)
    earlier = Dataset(reuse) if reuse else None
    with redirect_stdout(sys.stderr):  # Libraries print.
        dataset, built = run_build(recipe, folder, workers, address, earlier, progress_bars(), device, gpus)
    description = dataset.described.model_dump(mode="json", exclude_unset=True)
    sizes: Counter[str] = Counter()
    for shard in description["shards"]:
        sizes[shard["split"]] += shard["bytes"]
    if as_json:
        summary = {key: value for key, value in description.items() if key != "shards"}
        summary |= {"out": str(folder), "bytes": sizes, "elapsed_s": time.monotonic() - started}
        show_json(summary | _work_done(built, len(description["shards"])))
        return dataset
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


def _work_done(built: Built | None, num_shards: int) -> dict[str, Any]:
    kept = built.tally.kept_shards if built else num_shards
    return {
        "written_shards": num_shards - kept,
        "kept_shards": kept,
        "computed_embeddings": built.tally.computed if built else {},
        "copied_embeddings": built.tally.copied if built else {},
        "audit": built.audit.as_json(with_folders=False) if built else None,
    }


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
