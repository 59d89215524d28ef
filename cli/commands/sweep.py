"""`sweep`."""

import json
from typing import Annotated

import typer

from ..output import say
from .evaluate import show_results
from .options import Address, AsrModel, Device, Gpus, Overrides, SecsEncoder, SecsModel, Trust, Workers, given

app = typer.Typer()


@app.command()
def sweep(
    file: Annotated[str, typer.Argument(help="A YAML file, or a shipped name such as ss-fmse-ablation or small.")],
    data: Annotated[list[str], typer.Option(metavar="DIR|URL", help="A dataset. Give one for each sample rate.")],
    out: Annotated[
        str, typer.Option(metavar="DIR|URL", help="Gets runs/ and scores/. Sweeps can share it, and then share runs.")
    ],
    test_data: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="The dataset to score on. Default: the first --data.")
    ] = None,
    split: Annotated[list[str] | None, typer.Option(help="A split to score on. Default: the test splits.")] = None,
    overrides: Overrides = None,
    asr_model: AsrModel = None,
    secs_encoder: SecsEncoder = None,
    secs_model: SecsModel = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, list the runs, and stop.")] = False,
    workers: Workers = None,
    address: Address = None,
    trust: Trust = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Train and score a grid of configs and seeds. The same command continues a sweep that stopped."""
    from ...training import api

    models = given(asr_model=asr_model, secs_encoder=secs_encoder, secs_model=secs_model)
    changes = [*(overrides or ()), *(f"scoring.{key}={json.dumps(value)}" for key, value in models.items())]
    options = given(test_data=test_data, splits=split, trust=trust, dry_run=dry_run)
    options |= given(workers=workers, address=address, device=device, gpus=gpus)
    if results := api.sweep(file, data, out, overrides=changes, say=say, **options):
        show_results(results)
