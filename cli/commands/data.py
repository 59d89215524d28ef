"""The commands that make, check and export datasets."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .options import Address, Device, Gpus, Json, Overrides, Workers

app = typer.Typer()

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped name.")]
Reuse = Annotated[
    str | None, typer.Option(metavar="OLD", help="An earlier dataset, whose splits, scan and embeddings carry over.")
]


@app.command()
def plan(
    recipe: RecipeName,
    out: Annotated[str, typer.Option(metavar="DIR", help="Where the dataset would go, to check free space.")] = ".",
    overrides: Overrides = None,
    workers: Workers = None,
    reuse: Reuse = None,
    as_json: Json = False,
) -> None:
    """Show the hours, groups, bytes and time of a build, and write nothing."""
    from ...recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from ..building import plan_and_report

    plan_and_report(loaded, out, workers, reuse, as_json)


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
    as_json: Json = False,
) -> None:
    """Mix, embed, write and audit a dataset."""
    from ...recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from ..building import build_and_report

    build_and_report(loaded, out, workers, address, reuse, device, gpus, as_json)


@app.command()
def audit(
    datasets: Annotated[list[str], typer.Argument(metavar="DIR...", help="Finished datasets: folders or URLs.")],
    json_file: Annotated[Path | None, typer.Option("--json", help="Also write the whole report there.")] = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Check datasets from their shards, and against each other. Exits 1 if they are not sound."""
    from ..auditing import audit_and_report

    if not audit_and_report(datasets, json_file, workers, address):
        raise typer.Exit(1)


class AudioFormat(StrEnum):
    wav = "wav"
    flac = "flac"


@app.command()
def export(
    dataset: Annotated[str, typer.Argument(metavar="DIR", help="A finished dataset: a folder or a URL.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")],
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME", help="Default: all. Repeatable.")
    ] = None,
    audio_format: Annotated[
        AudioFormat, typer.Option("--format", help="flac is smaller, and Kaldi then needs the flac program.")
    ] = AudioFormat.wav,
    workers: Workers = None,
) -> None:
    """Write clean/ and noisy/ audio files, with Lhotse cuts and Kaldi tables."""
    from ..exporting import export_and_report

    export_and_report(dataset, out, splits or (), audio_format.value, workers)


@app.command()
def schema() -> None:
    """Print the recipe's JSON Schema, for editors."""
    from ...recipes.json_schema import recipe_json_schema

    print(recipe_json_schema(), end="")
