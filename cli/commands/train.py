"""`train`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...common.wording import counted
from ..output import say
from .options import Device, Gpus, Overrides, SemanticModel, SpeakerModel, Trust, given, shown

if TYPE_CHECKING:
    from ...training.trainer.loop import TrainingResult

app = typer.Typer()


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A config's YAML file, or a shipped name such as quick or best.")],
    data: Annotated[
        list[str],
        typer.Option(
            metavar="DIR|URL", help="The dataset to train on. Repeat it for a blend, in the shares of data.weights."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR|URL", help="A new or empty folder, or that of the run to continue.")],
    overrides: Overrides = None,
    device: Device = None,
    gpus: Gpus = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Train in this many processes, through Ray Train.")] = None,
    address: Annotated[
        str | None,
        typer.Option(help="Train on an existing Ray cluster: auto, or HOST:PORT. It needs --workers or --gpus."),
    ] = None,
    init_from: Annotated[
        str | None, typer.Option(metavar="RUN", help="Start from the weights of this run, or of this weights file.")
    ] = None,
    cache_dir: Annotated[
        Path | None, typer.Option(help="A local folder that keeps samples of a remote dataset.")
    ] = None,
    cache_gb: Annotated[float, typer.Option(min=0, help="The most gigabytes that --cache-dir holds.")] = 10,
    semantic_model: SemanticModel = None,
    speaker_model: SpeakerModel = None,
    trust: Trust = None,
) -> None:
    """Train a model on a dataset's train split.

    The same command continues a run that stopped.
    """
    from ...training import api
    from ...training.ranks import is_main

    options = given(device=device, gpus=gpus, workers=workers, address=address)
    options |= given(init_from=init_from, cache_dir=cache_dir, cache_gb=cache_gb, trust=trust)
    options["models"] = given(semantic=semantic_model, speaker=speaker_model)
    result = api.train(config, data, out, overrides=overrides or (), **options)
    if is_main():
        show_training(result, out)
        say(f"To clean a recording with it: noisemill enhance {shlex.quote(shown(out))} FILE --out DIR")


def show_training(result: "TrainingResult", out: str | Path) -> None:
    from ...training.trainer.checkpoint import BEST, WEIGHTS

    log = result.last_log
    say(f"Trained {result.parameters:,} parameters for {counted(log['step'], 'step')} in {log['seconds']:,.0f} s.")
    validation = f", and {log['valid_loss']:.3f} on the valid split" if "valid_loss" in log else ""
    say(f"The last loss was {log['loss']:.3f}{validation}. The model is {shown(out, WEIGHTS)}")
    if result.best_step not in (None, log["step"]):
        say(f"The valid loss was lowest at step {result.best_step:,}. That model is {shown(out, BEST)}")
