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
    out: Annotated[Path, typer.Option(help="Where its files go.")] = Path("noisemill-demo"),
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps, for a longer or shorter demo.")] = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Synthesise a corpus, build it, train briefly, enhance test clips and score them."""
    from ...training import run_demo

    started = time.monotonic()
    results = run_demo(out, steps, device, gpus, say=say, on_built=show_build, on_trained=show_training)
    say(f"The demo took {time.monotonic() - started:.0f} s.")
    say(f"Recipe:  {out / 'recipe.yaml'}\nDataset: {out / 'dataset'}\nModel:   {out / 'run'}")
    for name, path in results.examples[0].audio.items():
        say(f"Listen:  {os.path.relpath(str(path))} ({name})")
    show_results(results)
