"""`enhance`, with its summary."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..pipeline.progress import progress_bars
from ..recipes.errors import UserError
from ..recipes.loading import locate_model
from ..training.devices import choose_device
from .output import say


def enhance_and_report(
    run: Path,
    inputs: Sequence[Path],
    out: Path,
    sampling_changes: Mapping[str, Any],
    seed: int,
    models: Mapping[str, str],
    device: str | None,
) -> None:
    from ..training.enhance_files import enhance_file, pair_outputs
    from ..training.enhancer import Enhancer

    outputs = pair_outputs(inputs, out)
    located = {kind: locate_model(model, Path.cwd()) for kind, model in models.items()}
    enhancer = Enhancer(run, choose_device(device), located)
    info = enhancer.info
    try:
        sampling = replace(info.config.sampling, **sampling_changes)
    except ValueError as error:
        raise UserError(f"--{error}") from None
    if info.step < info.total_steps:
        say(f"{run} is unfinished: these are its weights at step {info.step:,} of {info.total_steps:,}.")
    failures = []
    with progress_bars() as progress:
        for file, output in progress.track(outputs.items(), description="Enhancing"):
            try:
                enhance_file(enhancer, file, output, sampling, seed)
            except UserError as error:
                failures.append(str(error))
    say(f"Enhanced {len(outputs) - len(failures)} file(s) into {out}")
    if failures:
        raise UserError("\n  ".join([f"{len(failures)} file(s) could not be enhanced:", *failures]))
