"""The commands that make and check datasets."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Overrides

app = typer.Typer()

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped name.")]
Workers = Annotated[int | None, typer.Option(min=1, max=1024, help="Parallel workers. Default: one per CPU.")]


@app.command()
def plan(recipe: RecipeName, overrides: Overrides = None, workers: Workers = None) -> None:
    """Show the hours, groups and bytes that a build would give, and write nothing."""
    from ...recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from ..building import plan_and_report

    plan_and_report(loaded, workers)


@app.command()
def build(
    recipe: RecipeName,
    out: Annotated[Path, typer.Option(help="A new or empty folder for the dataset.")],
    overrides: Overrides = None,
    workers: Workers = None,
) -> None:
    """Mix, embed and write a dataset."""
    from ...recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from ..building import build_and_report

    build_and_report(loaded, out, workers)
