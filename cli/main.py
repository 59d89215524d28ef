"""The commands. Each imports its machinery when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..recipes.errors import UserError

app = typer.Typer(
    help="Build speech-enhancement corpora, and train flow-matching models on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A YAML file, or a shipped name.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key. Repeatable.")]
Workers = Annotated[int | None, typer.Option(min=1, max=1024, help="Parallel workers. Default: one per CPU.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where its files go.")] = Path("noisemill-demo"),
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps, for a longer or shorter demo.")] = None,
) -> None:
    """Synthesise a corpus, build it, train briefly, enhance test clips and score them."""
    from .demo.run import run_demo

    run_demo(out, steps)


@app.command()
def plan(recipe: RecipeName, overrides: Overrides = None, workers: Workers = None) -> None:
    """Show the hours, groups and bytes that a build would give, and write nothing."""
    from ..recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from .building import plan_and_report

    plan_and_report(loaded, workers)


@app.command()
def build(
    recipe: RecipeName,
    out: Annotated[Path, typer.Option(help="A new or empty folder for the dataset.")],
    overrides: Overrides = None,
    workers: Workers = None,
) -> None:
    """Mix, embed and write a dataset."""
    from ..recipes.loading import load_recipe

    loaded = load_recipe(recipe, overrides or ())
    from .building import build_and_report

    build_and_report(loaded, out, workers)


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or a shipped name: ss-fmse, ss-fmse-small.")],
    data: Annotated[Path, typer.Option(help="A finished dataset.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the run.")],
    overrides: Overrides = None,
    device: Device = None,
) -> None:
    """Train a model on a dataset's train split."""
    from .modelling import train_and_report

    train_and_report(config, overrides or (), data, out, device)


@app.command()
def enhance(
    run: Annotated[Path, typer.Argument(help="The folder of a training run.")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Audio files, or folders of them.")],
    out: Annotated[Path, typer.Option(help="Each result is OUT/<input's stem>.wav.")],
    steps: Annotated[int | None, typer.Option(min=1, max=10_000, help="Solver steps. Default: the run's.")] = None,
    vocoder: Annotated[str | None, typer.Option(help="mel-gain or griffin-lim. Default: the run's.")] = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, max=2, help="Scale of the starting noise. Default: the run's.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Seed of the starting noise.")] = 0,
    semantic_model: Annotated[str | None, typer.Option(help="Where the semantic encoder is, if it moved.")] = None,
    speaker_model: Annotated[str | None, typer.Option(help="Where the speaker encoder is, if it moved.")] = None,
    device: Device = None,
) -> None:
    """Remove noise and reverberation from recordings."""
    from .modelling import enhance_and_report

    models = {kind: model for kind, model in (("semantic", semantic_model), ("speaker", speaker_model)) if model}
    options = {"steps": steps, "vocoder": vocoder, "temperature": temperature}
    sampling = {name: value for name, value in options.items() if value is not None}
    enhance_and_report(run, inputs, out, sampling, seed, models, device)


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        print(f"noisemill: {error}", file=sys.stderr)
        sys.exit(2)
