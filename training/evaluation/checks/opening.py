"""Opens whatever may be checked for leaks: a dataset, a run, a recipe or a folder of audio."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ....common.errors import UserError
from ....common.files import Location, address_of, locate, without_credentials
from ....common.streams.locations import resolved
from ....pipeline.building.output.locks import UNFINISHED
from ....pipeline.dataset.folder import DESCRIPTION, Dataset
from ....pipeline.dataset.provenance.holdings import Holdings
from ....pipeline.dataset.provenance.recordings import holdings_of
from ....recipes.documents import parse_yaml
from ....recipes.loading import SHIPPED, load_recipe
from ....recipes.schema import Recipe
from ...trainer.summary import is_run

if TYPE_CHECKING:
    from ....pipeline.executor.ray_executor import Executor


def open_holdings(given: str | Location, name: str, executor: Callable[[], "Executor"]) -> list[Holdings]:
    """`name` goes before the names of a folder's files. Only a recipe or a folder calls for the executor."""
    path = locate(os.path.expanduser(given) if isinstance(given, str) else given)
    is_shipped = not path.exists() and str(given) in (recipe.stem for recipe in SHIPPED.glob("*.yaml"))
    if not (is_shipped or path.exists()):
        raise UserError(f"{given} is not there. Give a dataset, a run, a recipe or a folder of audio.")
    if any((path / marker).exists() for marker in (DESCRIPTION, UNFINISHED)):
        return [_whole_if_unsplit(holdings_of(Dataset(path)))]
    if is_run(path):
        from ...trainer.trained_on import trained_on  # It imports torch.

        return trained_on(path)
    from ....pipeline.building.sources.holdings import holdings_of_folder, holdings_of_recipe  # It imports Ray.

    if is_shipped or without_credentials(path).endswith((".yaml", ".yml")):
        return [_whole_if_unsplit(holdings_of_recipe(_load_recipe(path), executor()))]
    return [holdings_of_folder(name, address_of(path.absolute()), executor().map)]


def _load_recipe(path: Location) -> Recipe:
    if isinstance(path, Path):
        return load_recipe(path)
    if not isinstance(keys := parse_yaml(path.read_bytes(), str(path)), dict):
        raise UserError(f"{path}: expected YAML keys and values, one `key: value` to a line.")
    return load_recipe(keys | {"root": resolved(address_of(path.parent), str(keys.get("root", ".")))})


def _whole_if_unsplit(holdings: Holdings) -> Holdings:
    """Whoever names a dataset of one split, or of test sets alone, means all of it."""
    terms, splits = holdings.terms, sorted(set(holdings.table["splits"].combine_chunks().flatten().unique().tolist()))
    return replace(holdings, terms=terms._replace(training=terms.training or splits, held_out=terms.held_out or splits))
