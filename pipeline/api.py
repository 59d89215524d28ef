"""`noisemill build` for Python callers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.progress import Progress

from ..recipes.loading import load_recipe
from .dataset import Dataset
from .files import locate
from .progress import progress_bars


def build(
    recipe: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
    reuse: str | Path | None = None,
    progress: bool = True,
) -> Dataset:
    """Mixes, embeds, writes and audits a dataset, and writes its report, as the command does.

    `recipe` is a file, a shipped name, or a recipe's keys. `overrides` are as after `--set`. Raises UserError on a
    mistake, and if the shards fail their audit. It starts and stops Ray, which must not be running in this process.
    """
    loaded = load_recipe(recipe, overrides)
    from .builder import run_build  # It imports Ray.

    bars = progress_bars() if progress else Progress(disable=True)
    return run_build(loaded, locate(out), workers, address, Dataset(reuse) if reuse else None, bars)[0]
