"""`enhance`, with its summary."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..pipeline.devices import DeviceRequest
from ..pipeline.progress import progress_bars
from ..recipes.errors import UserError
from ..training.trainer.checkpoint import RunInfo, load_checkpoint
from .output import say


def enhance_and_report(
    run: Path,
    inputs: Sequence[Path],
    out: Path,
    sampling_changes: Mapping[str, Any],
    seed: int,
    models: Mapping[str, str],
    device: str | None,
    gpus: int | None = None,
) -> None:
    from ..training.enhancer.files import enhance_files, pair_outputs
    from ..training.enhancer.input_folders import note_others
    from ..training.enhancer.waveforms import Enhancer

    place = str(DeviceRequest.parse(device, gpus).device_here())
    outputs = pair_outputs(inputs, out)
    if gpus and gpus > 1:
        from ..training.enhancer.several_gpus import FileEnhancer
        from .cluster import start_executor

        _warn_if_unfinished(run, load_checkpoint(run)[1])
        with start_executor(None, None, device, gpus) as executor:
            failures = FileEnhancer(run, out, seed, models, sampling_changes).enhance(outputs, executor)
    else:
        enhancer = Enhancer(run, place, models, **sampling_changes)
        _warn_if_unfinished(run, enhancer.info)
        with progress_bars() as progress:
            failures = enhance_files(enhancer, outputs, out, seed, progress)
    say(f"Enhanced {len(outputs) - len(failures)} file(s) into {out}")
    for note in filter(None, (note_others(folder) for folder in inputs if folder.is_dir())):
        say(note)
    if failures:
        raise UserError("\n  ".join([f"{len(failures)} file(s) could not be enhanced:", *failures]))


def _warn_if_unfinished(run: Path, info: RunInfo) -> None:
    if info.step < info.total_steps:
        say(f"{run} is unfinished: these are its weights at step {info.step:,} of {info.total_steps:,}.")
