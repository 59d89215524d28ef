"""`build`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

from ..output import say, show_json, show_table
from .audit import show_audit
from .diff import show_comparable
from .options import Address, Device, Gpus, Json, Overrides, RecipeName, Reuse, Workers

if TYPE_CHECKING:
    from ...manifests.screening.records import Curation
    from ...pipeline.api import BuildOutcome
    from ...pipeline.building.dataset_writer import Built
    from ...pipeline.dataset.folder import Dataset
    from ...pipeline.dataset.records.description import Contents

app = typer.Typer()

# Whole segments seldom add up to a cap exactly.
SHORTFALL = 0.95
MOST_MOVES_SHOWN = 10


@app.command()
def build(
    recipe: RecipeName,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or fsspec URL: new, empty, or to be continued.")],
    overrides: Overrides = None,
    workers: Workers = None,
    address: Address = None,
    device: Device = None,
    gpus: Gpus = None,
    reuse: Reuse = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Make only this split of --reuse again, and check its audio.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Mix, embed, write and audit a dataset."""
    from ...recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from ...pipeline.api import run_build

    with redirect_stdout(sys.stderr):  # Libraries print.
        outcome = run_build(loaded, out, workers, address, reuse, device, gpus, split=split)
    show_build(outcome, as_json)


def show_build(outcome: "BuildOutcome", as_json: bool = False) -> None:
    from ...pipeline.dataset.folder import DESCRIPTION, REPORT

    folder, dataset, built = outcome.out, outcome.dataset, outcome.built
    description = dataset.description
    sizes = description.bytes_by_split
    if as_json:
        summary = description.model_dump(mode="json", exclude={"shards", "frozen"}, exclude_unset=True)
        summary |= {
            "out": str(folder),
            "bytes": sizes,
            "elapsed_s": outcome.elapsed_s,
            "comparable": outcome.comparable,
        }
        show_json(summary | _work_done(built, len(description.shards)))
        return
    show_contents(description, sizes, "size")
    if replaced := description.replaced_noise_crops:
        say(f"Replaced {replaced} silent noise crop(s).")
    if outcome.reused:
        show_comparable(outcome.comparable, f"with those on {outcome.reused.folder}")
    if built is None:
        say(f"{folder} already holds this dataset. Nothing was written.")
        return
    _show_savings(built, None if "split" in description.fingerprints else outcome.reused)
    show_audit(built.audit, voices=3)
    elapsed, written = outcome.elapsed_s, len(description.shards) - built.tally.kept_shards
    say(f"Wrote {written} shard(s) in {elapsed:.0f} s. {folder / DESCRIPTION} describes them.")
    say(f"To see and hear the dataset, open {folder / REPORT}")


def _work_done(built: "Built | None", num_shards: int) -> dict[str, Any]:
    kept = built.tally.kept_shards if built else num_shards
    return {
        "written_shards": num_shards - kept,
        "kept_shards": kept,
        "computed_embeddings": built.tally.computed if built else {},
        "copied_embeddings": built.tally.copied if built else {},
        "gone_sources": built.gone_sources if built else [],
        "audit": built.audit.as_json(with_folders=False) if built else None,
    }


def show_contents(description: "Contents", sizes: Mapping[str, int], size_heading: str) -> None:
    totals = description.splits
    rows = [
        [
            name,
            f"{split.samples:,}",
            f"{split.seconds / 3600:,.3f}",
            *map(str, split.groups.values()),
            decimal(sizes[name]),
        ]
        for name, split in totals.items()
    ]
    samples, seconds = sum(split.samples for split in totals.values()), sum(split.seconds for split in totals.values())
    rows.append(["all", f"{samples:,}", f"{seconds / 3600:,.3f}", "", "", "", decimal(sum(sizes.values()))])
    show_table(["split", "samples", "hours", "speakers", "noises", "rooms", size_heading], rows)
    for kind, shares in description.bands.items():
        say(f"Band of the {kind}: {shares.full:.1%} fills the rate. The lowest rates that hold it: {shares.rates}.")
    for reason, entry in description.skipped.items():
        say(f"Skipped {entry.count} {reason}, such as {entry.files[0]}")
    if curation := description.curation:
        _show_screen(curation)
    if (voices := description.voices) and (several := voices.several_people):
        say(f"{len(several):,} group(s) seem to be several people, such as {several[0]}. Each keeps its main voice.")
        say("Give each person a group, or keep all of the speech with splits.voices.screen=false.")
    if voices and voices.ties:
        say(f"Tied {len(voices.ties):,} pair(s) of alike voices, such as {' and '.join(voices.ties[0].groups)}")
        if parted := [tie for tie in voices.ties if tie.parted]:
            say(f"Parted {len(parted):,} of them, such as {' and '.join(parted[0].groups)}: {parted[0].parted}.")
            say("If two of those are one person, join them with splits.same, and pin them to one split.")
    if trimmed_seconds := description.trimmed_seconds:
        say(f"Left out {trimmed_seconds:,.1f} s of long recordings that held no speech or fitted no segment.")
    if copies := [join for join in description.joins if join.files]:
        say(f"Joined groups over {len(copies):,} recording(s) found twice, such as {' and '.join(copies[0].files)}")
    _show_moves(description)
    for key, hours in description.hours.items():
        if hours.given < SHORTFALL * hours.asked:
            say(f"{key} allows {hours.asked:,g} hours, and the sources give {hours.given:,.3f}.")


def _show_moves(description: "Contents") -> None:
    if moved := description.moved:
        say(f"{len(moved):,} group(s) moved, so a model of the reused dataset may have heard what is now held out:")
        for move in moved[:MOST_MOVES_SHOWN]:
            say(f"  {move.group} from {' and '.join(move.before)} to {move.after}, because {move.reason}")
        if len(moved) > MOST_MOVES_SHOWN:
            say("  dataset.json lists them all under `moved`.")


def _show_screen(curation: "Curation") -> None:
    if total := curation.segments:
        rows = [
            [
                reason,
                rule.key,
                f"{rule.limit:g}",
                f"{rule.segments:,}",
                f"{rule.segments / total:.1%}",
                f"{rule.seconds / 3600:,.3f}",
            ]
            for reason, rule in curation.rules.items()
        ]
        show_table(["rule", "key of quality", "limit", "segments", "share", "hours"], rows)
    if speakers := curation.speakers:
        say(f"{len(speakers):,} speaker(s) lose most of their speech:")
        for group, loss in speakers.items():
            say(f"  {group} keeps {loss.seconds_left:,.1f} of {loss.seconds:,.1f} s; the rest is mostly {loss.reason}")
    if names := curation.noises_with_speech:
        say(f"{len(names):,} noise file(s) seem to hold clear speech, such as {names[0]}")
        if seconds := curation.noise_seconds_left_out:
            say(f"{seconds:,.1f} s of them are left out of the mixtures. quality.keep_speech_in_noise would keep that.")
        else:
            say("They are still used, and may teach a model to remove voices. Listen, and remove those that do.")


def _show_savings(built: "Built", earlier: "Dataset | None") -> None:
    tally = built.tally
    if tally.kept_shards:
        say(f"Kept {tally.kept_shards:,} shard(s) that an earlier run had finished.")
    if earlier:
        say(f"Reused {earlier.folder}: its splits, and its scan of {built.cached_files:,} unchanged file(s).")
        if gone := built.gone_sources:
            say(f"Nothing is at the path of {', '.join(gone)}, so the files are taken to be those that it listed.")
        for kind in sorted(tally.copied + tally.computed):
            say(f"Copied {tally.copied[kind]:,} {kind} embedding(s), and computed {tally.computed[kind]:,}.")
