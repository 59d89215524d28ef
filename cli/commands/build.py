"""`build`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.wording import counted
from ..output import say, show_json, show_table
from .audit import show_audit
from .diff import show_comparable
from .info import show_skip, show_splits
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
    out: Annotated[
        str, typer.Option(metavar="DIR", help="A new or empty folder or URL, or that of a build to continue.")
    ],
    overrides: Overrides = None,
    workers: Workers = None,
    address: Address = None,
    device: Device = None,
    gpus: Gpus = None,
    reuse: Reuse = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Build only this split of the --reuse dataset again, and check its audio."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Build a dataset from a recipe.

    It mixes the samples, computes their embeddings, writes the shards and audits them. The same command continues a
    build that stopped.
    """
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
        say(f"Drew other noise in place of {counted(replaced, 'silent stretch', 'silent stretches')}.")
    if outcome.reused:
        show_comparable(outcome.comparable, f"with those on {outcome.reused.folder}")
    if built is None:
        say(f"{folder} already holds this dataset. Nothing was written.")
        return
    _show_savings(built, None if "split" in description.fingerprints else outcome.reused)
    show_audit(built.audit, voices=3)
    say(f"The build took {outcome.elapsed_s:,.0f} s. {folder / DESCRIPTION} describes the dataset.")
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
    splits = {
        name: {"samples": split.samples, "hours": split.seconds / 3600, "groups": split.groups, "bytes": sizes[name]}
        for name, split in description.splits.items()
    }
    show_splits(splits, size_heading, with_total=len(splits) > 1)
    for kind, shares in description.bands.items():
        if round(shares.full, 3) < 1:
            say(f"Only {shares.full:.1%} of the {kind} can fill the sample rate.")
            say(f"The lowest usual rates that hold its band: {shares.rates}.")
    for reason, entry in description.skipped.items():
        show_skip(reason, entry.count, entry.files[0])
    if curation := description.curation:
        _show_screen(curation)
    if (voices := description.voices) and (several := voices.several_people):
        say(f"Found several people in {counted(len(several), 'group')}, such as {several[0]}, and kept the main voice.")
        say("Give each person a group, or keep all of the speech with splits.voices.screen=false.")
    if voices and (ties := voices.ties):
        say(f"Tied {counted(len(ties), 'pair')} of speakers who sound alike, such as {' and '.join(ties[0].groups)}")
        if parted := [tie for tie in ties if tie.parted]:
            example = f"{' and '.join(parted[0].groups)}: {parted[0].parted}"
            say(f"{counted(len(parted), 'tie')} could not be kept within one split, such as {example}.")
            say("If two such speakers are one person, join them with splits.same, and pin them to one split.")
    if trimmed_seconds := description.trimmed_seconds:
        say(f"Left out {trimmed_seconds:,.1f} s of long recordings that held no speech or fitted no segment.")
    if copies := [join for join in description.joins if join.files]:
        example = " and ".join(copies[0].files)
        say(f"Found {counted(len(copies), 'recording')} in two groups, such as {example}, and joined those groups.")
    _show_moves(description)
    for key, hours in description.hours.items():
        if hours.given < SHORTFALL * hours.asked:
            say(f"{key} allows {hours.asked:,g} hours, and the sources give {hours.given:,.3f}.")


def _show_moves(description: "Contents") -> None:
    if moved := description.moved:
        groups = counted(len(moved), "group")
        say(f"{groups} moved, so a model of the reused dataset may have trained on what is now held out:")
        for move in moved[:MOST_MOVES_SHOWN]:
            say(f"  {move.group} from {' and '.join(move.before)} to {move.after}, because {move.reason}")
        if len(moved) > MOST_MOVES_SHOWN:
            say("  dataset.json lists them all under `moved`.")


def _show_screen(curation: "Curation") -> None:
    total = curation.segments
    rows = [
        [reason, rule.key, f"{rule.limit:g}", f"{count:,}", f"{count / total:.1%}", f"{rule.seconds / 3600:,.3f}"]
        for reason, rule in curation.rules.items()
        if (count := rule.segments)
    ]
    if rows:
        say("The screen left out speech that is not clean. To keep more, change these limits under `quality`:")
        show_table(["reason", "key", "limit", "segments", "share", "hours"], rows)
    if speakers := curation.speakers:
        say(f"Most of the speech of {counted(len(speakers), 'speaker')} is left out:")
        for group, loss in speakers.items():
            say(f"  {group} keeps {loss.seconds_left:,.1f} of {loss.seconds:,.1f} s; the rest is mostly {loss.reason}")
    if names := curation.noises_with_speech:
        say(f"There seems to be clear speech in {counted(len(names), 'noise file')}, such as {names[0]}")
        if seconds := curation.noise_seconds_left_out:
            say(f"{seconds:,.1f} s of that noise are left out. quality.keep_speech_in_noise would keep it.")
        else:
            say("That noise is still used, and may teach a model to remove voices. Listen, and remove what has speech.")


def _show_savings(built: "Built", earlier: "Dataset | None") -> None:
    tally = built.tally
    if tally.kept_shards:
        say(f"Kept {counted(tally.kept_shards, 'shard')} from before the build was stopped.")
    if earlier:
        scan = f", and its scan of {counted(built.cached_files, 'unchanged file')}" if built.cached_files else ""
        say(f"Reused the splits of {earlier.folder}{scan}.")
        if gone := built.gone_sources:
            say(f"Nothing is at the path of {', '.join(gone)}, so the files are taken to be those that it listed.")
        for verb, counts in (("Copied", tally.copied), ("Computed", tally.computed)):
            if kinds := [counted(count, f"{kind} embedding") for kind, count in sorted(counts.items()) if count]:
                say(f"{verb} {', '.join(kinds)}.")
