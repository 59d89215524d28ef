"""`train`, with its summary."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.progress import Progress

from ..pipeline.devices import DeviceRequest
from ..pipeline.progress import progress_bars
from ..recipes.errors import UserError
from ..training.ranks import is_main
from ..training.trainer.checkpoint import BEST, WEIGHTS
from ..training.trainer.config import load_config
from ..training.trainer.job import Job
from ..training.trainer.loop import train
from ..training.trainer.ray_training import train_on_ray
from .output import say


def train_and_report(
    config: str,
    overrides: Sequence[str],
    data: str | Path,
    out: Path,
    device: str | None,
    workers: int | None = None,
    address: str | None = None,
    gpus: int | None = None,
    **options: Any,
) -> None:
    """`options` are `Job`'s."""
    request = DeviceRequest.parse(device, gpus)
    if workers and gpus and workers != gpus:
        raise UserError(f"--workers {workers} and --gpus {gpus}: each worker takes one GPU. Leave one out.")
    if gpus and (address or gpus > 1):
        workers = gpus
    if address and not workers:
        raise UserError("--address needs --workers or --gpus: the number of processes to train on.")
    loaded = load_config(config, overrides)
    with progress_bars() if is_main() else Progress(disable=True) as progress:
        if workers:
            result = train_on_ray(Job(loaded, data, out, **options), workers, request, address, progress)
        else:
            result = train(loaded, data, out, request.device_here(), progress, **options)
    if not is_main():
        return
    log = result.last_log
    say(f"Trained {result.parameters:,} parameters for {log['step']:,} steps in {log['seconds']:,.0f} s.")
    validation = f", and {log['valid_loss']:.3f} on the valid split" if "valid_loss" in log else ""
    say(f"The last loss was {log['loss']:.3f}{validation}. The model is {out / WEIGHTS}")
    if result.best_step not in (None, log["step"]):
        say(f"The valid loss was lowest at step {result.best_step:,}. That model is {out / BEST}")
