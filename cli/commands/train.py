"""`train`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Device, Overrides

app = typer.Typer()


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or a shipped name: ss-fmse, ss-fmse-small.")],
    data: Annotated[Path, typer.Option(help="A finished dataset.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the run.")],
    overrides: Overrides = None,
    device: Device = None,
) -> None:
    """Train a model on a dataset's train split."""
    from ..training import train_and_report

    train_and_report(config, overrides or (), data, out, device)
