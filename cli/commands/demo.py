"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Device, Gpus

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where its files go.")] = Path("noisemill-demo"),
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps, for a longer or shorter demo.")] = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Synthesise a corpus, build it, train briefly, enhance test clips and score them."""
    from ..demo.run import run_demo

    run_demo(out, steps, device, gpus)
