"""`sweep`."""

import json
from typing import Annotated

import typer

from ..output import say
from .evaluate import show_results
from .options import (
    Address,
    AsrModel,
    Device,
    Gpus,
    Overrides,
    SecsEncoder,
    SecsModel,
    TestSplits,
    Trust,
    Workers,
    given,
)

app = typer.Typer()


@app.command()
def sweep(
    file: Annotated[str, typer.Argument(help="A sweep's YAML file, or a shipped name such as ss-fmse-ablation.")],
    data: Annotated[
        list[str],
        typer.Option(
            metavar="DIR|URL", help="A dataset to train on. Give one for each sample rate that the configs have."
        ),
    ],
    out: Annotated[
        str,
        typer.Option(
            metavar="DIR|URL", help="The folder for runs/ and scores/. Sweeps that share it share their runs."
        ),
    ],
    test_data: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="The dataset to score on. Default: the first --data.")
    ] = None,
    split: TestSplits = None,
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
    """Train and score a grid of configs and seeds.

    Each run takes one GPU, or a share of the CPUs, and nothing is scored unless all finish. The same command continues
    a sweep that stopped, and an edited sweep trains only what is new.
    """
    from ...training import api

    models = given(asr_model=asr_model, secs_encoder=secs_encoder, secs_model=secs_model)
    changes = [*(overrides or ()), *(f"scoring.{key}={json.dumps(value)}" for key, value in models.items())]
    options = given(test_data=test_data, splits=split, trust=trust, dry_run=dry_run)
    options |= given(workers=workers, address=address, device=device, gpus=gpus)
    if results := api.sweep(file, data, out, overrides=changes, say=say, **options):
        show_results(results)
