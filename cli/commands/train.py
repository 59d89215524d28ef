"""`train`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Device, Gpus, Overrides

app = typer.Typer()


@app.command()
def train(
    config: Annotated[str, typer.Argument(help="A YAML file, or a shipped name such as ss-fmse or ss-fmse-small.")],
    data: Annotated[str, typer.Option(metavar="DIR|URL", help="A finished dataset.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder, or that of the run to continue.")],
    overrides: Overrides = None,
    device: Device = None,
    gpus: Gpus = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Train on this many Ray Train workers.")] = None,
    address: Annotated[str | None, typer.Option(help="The workers' Ray cluster: HOST:PORT or auto.")] = None,
    init_from: Annotated[Path | None, typer.Option(help="Start from this run's weights, or this file's.")] = None,
    cache_dir: Annotated[Path | None, typer.Option(help="Keep samples of a remote dataset here.")] = None,
    cache_gb: Annotated[float, typer.Option(min=0, help="The most that --cache-dir holds.")] = 10,
) -> None:
    """Train a model on a dataset's train split. The same command continues a run that stopped."""
    from ..training import train_and_report

    options = {"init_from": init_from, "cache_dir": cache_dir, "cache_gb": cache_gb}
    train_and_report(config, overrides or (), data, out, device, workers, address, gpus, **options)
