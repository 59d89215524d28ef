"""`train`, with its summary."""

from collections.abc import Sequence
from pathlib import Path

from ..pipeline.progress import progress_bars
from ..training.checkpoint import WEIGHTS
from ..training.config import load_config
from ..training.devices import choose_device
from ..training.trainer import train
from .output import say


def train_and_report(config: str, overrides: Sequence[str], data: Path, out: Path, device: str | None) -> None:
    loaded = load_config(config, overrides)
    with progress_bars() as progress:
        result = train(loaded, data, out, choose_device(device), progress)
    log = result.last_log
    say(f"Trained {result.parameters:,} parameters for {log['step']:,} steps in {log['seconds']:,.0f} s.")
    validation = f", and {log['valid_loss']:.3f} on the valid split" if "valid_loss" in log else ""
    say(f"The last loss was {log['loss']:.3f}{validation}. The model is {out / WEIGHTS}")
