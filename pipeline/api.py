"""`noisemill build` for Python callers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import Progress

from ..recipes.loading import load_recipe
from ..recipes.schema import Recipe
from .dataset.folder import Dataset
from .files import Location, locate
from .progress import progress_bars

if TYPE_CHECKING:
    from .building.builder import Built


def build(
    recipe: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    gpus: int | None = None,
    reuse: str | Path | None = None,
    progress: bool = True,
) -> Dataset:
    """Mixes, embeds, writes and audits a dataset, and writes its report, as the command does.

    `recipe` is a file, a shipped name, or a recipe's keys. `overrides` are as after `--set`. Raises UserError on a
    mistake, and if the shards fail their audit. It starts and stops Ray, which must not be running in this process.
    """
    loaded = load_recipe(recipe, overrides)
    bars = progress_bars() if progress else Progress(disable=True)
    return run_build(loaded, locate(out), workers, address, Dataset(reuse) if reuse else None, bars, device, gpus)[0]


def run_build(
    recipe: Recipe,
    out: Location,
    workers: int | None,
    address: str | None,
    reuse: Dataset | None,
    progress: Progress,
    device: str | None = None,
    gpus: int | None = None,
) -> tuple[Dataset, "Built | None"]:
    """`build_dataset`, on a Ray of its own or on the cluster at `address`."""
    from .building.builder import build_dataset  # These import Ray.
    from .building.output_folder import check_output
    from .executor.ray_executor import open_executor

    check_output(out, recipe)  # Before Ray takes its seconds to start.
    with open_executor(workers, address, progress, device, gpus) as executor:
        return build_dataset(recipe, out, executor, reuse)
