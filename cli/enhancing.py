"""`enhance`, with its summary."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..pipeline.progress import progress_bars
from ..recipes.errors import UserError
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
    from ..training.enhance_files import enhance_files, pair_outputs
    from ..training.enhancer import Enhancer
    from ..training.input_folders import note_others

    outputs = pair_outputs(inputs, out)
    enhancer = Enhancer(run, device, models, **sampling_changes)
    if (info := enhancer.info).step < info.total_steps:
        say(f"{run} is unfinished: these are its weights at step {info.step:,} of {info.total_steps:,}.")
    with progress_bars() as progress:
        failures = enhance_files(enhancer, outputs, out, seed, progress)
    say(f"Enhanced {len(outputs) - len(failures)} file(s) into {out}")
    for note in filter(None, (note_others(folder) for folder in inputs if folder.is_dir())):
        say(note)
    if failures:
        raise UserError("\n  ".join([f"{len(failures)} file(s) could not be enhanced:", *failures]))
