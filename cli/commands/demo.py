"""`demo`."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from ..output import say
from .build import show_build
from .evaluate import show_results
from .options import Device, Gpus
from .train import show_training

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[
        Path, typer.Option(help="The folder for the demo's files. An earlier demo there is replaced.")
    ] = Path("noisemill-demo"),
    steps: Annotated[int | None, typer.Option(min=1, help="How many steps to train for. Default: 300.")] = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Try every step on a small synthetic corpus.

    It downloads three synthetic voices, builds a dataset from them, trains briefly, and enhances and scores test clips.
    """
    from ...training import run_demo

    started = time.monotonic()
    results = run_demo(out, steps, device, gpus, say=say, on_built=show_build, on_trained=show_training)
    say(f"The demo took {time.monotonic() - started:.0f} s.")
    say(f"Recipe:  {out / 'recipe.yaml'}\nDataset: {out / 'dataset'}\nModel:   {out / 'run'}")
    for name, path in results.examples[0].audio.items():
        say(f"Listen:  {os.path.relpath(str(path))} ({name})")
    show_results(results)
