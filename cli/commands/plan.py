"""`plan`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from ...common.wording import counted
from ..output import say, show_json, show_table
from .build import show_contents
from .options import Json, Overrides, RecipeName, Reuse, Workers

if TYPE_CHECKING:
    from ...pipeline.building.estimates.build_time import BuildTime
    from ...pipeline.building.estimates.encoder_costs import EncoderCosts
    from ...pipeline.building.estimates.forecast import Forecast

app = typer.Typer()


@app.command()
def plan(
    recipe: RecipeName,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where the dataset would go, to check that disk's free space.")
    ] = ".",
    overrides: Overrides = None,
    workers: Workers = None,
    reuse: Reuse = None,
    as_json: Json = False,
) -> None:
    """Show what a build would make, and write nothing.

    It gives each split's hours, groups and size, the files that would be left out, the encoders, and a rough time.
    """
    from ...common.files import locate
    from ...pipeline import api

    with redirect_stdout(sys.stderr):  # Libraries print.
        preview = api.plan(recipe, out, overrides=overrides or (), workers=workers, reuse=reuse)
    sizes, free, timing = preview.estimated_bytes, preview.free_bytes, preview.time
    if as_json:
        estimate = asdict(timing) | {"on_cpus_s": timing.on_cpus_s, "with_one_gpu_s": timing.with_one_gpu_s}
        reused = vars(preview.reuse) if preview.reuse else None
        contents = preview.description.model_dump(mode="json")
        costs = {"estimated_bytes": sizes, "estimated_time": estimate, "encoder_costs": asdict(preview.encoder_costs)}
        contents["provisional"] = preview.provisional
        show_json(contents | costs | {"store_bytes": preview.store_bytes, "free_bytes": free, "reuse": reused})
        return
    show_contents(preview.description, sizes, "estimated size")
    if cause := preview.provisional:
        say("These splits are provisional: a build compares voices by an encoder that does not load here.")
        say(cause)
    if preview.store_bytes:
        say(f"Until it ends, a build also keeps up to {decimal(preview.store_bytes)} of decoded audio in its folder.")
    if free is not None:
        needed = sum(sizes.values()) + preview.store_bytes
        verdict = "" if free >= needed else " That is too little, so a build there would be refused."
        say(f"The disk of {locate(out).resolve()} has {decimal(free)} free.{verdict}")
    if preview.encoder_costs.encoders:
        _show_encoders(preview.encoder_costs)
    if preview.reuse:
        _show_reuse(preview.reuse, str(reuse))
    _show_time(timing)
    say("Nothing was written. `noisemill build` makes the dataset.")


def _show_encoders(costs: "EncoderCosts") -> None:
    def download(num_bytes: int | None) -> str:
        return "unknown" if num_bytes is None else decimal(num_bytes) if num_bytes else "none"

    rows = (
        [
            cost.key.partition(".")[2],
            cost.encoder,
            cost.model,
            download(cost.download_bytes),
            decimal(cost.memory_bytes),
        ]
        for cost in costs.encoders
    )
    totals = ["all", "", "", download(costs.download_bytes), decimal(costs.memory_bytes)]
    show_table(["for", "encoder", "model", "download", "memory"], [*rows, totals])
    say("Memory is for one copy of each, and the total adds room to work. A cached model is not downloaded again.")


def _show_reuse(forecast: "Forecast", old: str) -> None:
    counts = {"keep": forecast.kept, "change": forecast.changed, "add": forecast.added, "remove": forecast.removed}
    changes = [f"{verb} {counted(count, 'sample')}" for verb, count in counts.items() if count]
    say(f"Against {old}, a build would {', '.join(changes)}.")
    for kind, count in sorted(forecast.computed_embeddings.items()):
        hours = forecast.embedded_seconds[kind] / 3600
        say(f"It would compute {counted(count, f'{kind} embedding')}, of {hours:,.3f} hours of audio.")
    if not forecast.computed_embeddings:
        say("It would compute no embedding.")
    if cause := forecast.unchecked_encoders:
        say(f"That assumes that the same model has the same weights, since the encoders do not load here. {cause}")


def _show_time(timing: "BuildTime") -> None:
    from ...common.progress import duration

    say(f"A build would take roughly {duration(timing.on_cpus_s)} (h:mm:ss) on {counted(timing.cpus, 'CPU')} here:")
    say(f"  {duration(timing.scan_s)} to scan and split, as this plan did")
    say(f"  {duration(timing.mixing_s)} to mix, write and audit, going by a few mixtures and with a fast disk")
    if timing.embedding_on_cpus_s:
        say(f"  {duration(timing.embedding_on_cpus_s)} for embeddings, going by the encoders' sizes")
        say(f"With one H100 too, roughly {duration(timing.with_one_gpu_s)}. Its speed is assumed, not measured.")
