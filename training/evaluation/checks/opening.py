"""Opens whatever may be checked for leaks: a dataset, a run, a recipe or a folder of audio."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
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


def open_holdings(
    given: Mapping[str, str | Location], executor: Callable[[], "Executor"], beside: Sequence[Holdings] = ()
) -> dict[str, list[Holdings]]:
    """By the names that go before those of a folder's files. Only a recipe or a folder calls for the executor.

    A folder's voices are compared by the method of the others, or of those `beside` them.
    """
    paths = {name: locate(os.path.expanduser(path) if isinstance(path, str) else path) for name, path in given.items()}
    opened = {name: parts for name, path in paths.items() if (parts := _open_unless_folder(path, executor))}
    beside = [*chain(*opened.values()), *beside]
    for name in sorted(paths.keys() - opened):
        from ....pipeline.building.sources.holdings import holdings_of_folder  # It imports Ray.

        opened[name] = [holdings_of_folder(name, address_of(paths[name].absolute()), executor(), beside)]
    return opened


def _open_unless_folder(path: Location, executor: Callable[[], "Executor"]) -> list[Holdings]:
    is_shipped = not path.exists() and str(path) in (recipe.stem for recipe in SHIPPED.glob("*.yaml"))
    if not (is_shipped or path.exists()):
        raise UserError(f"{path} is not there. Give a dataset, a run, a recipe or a folder of audio.")
    if any((path / marker).exists() for marker in (DESCRIPTION, UNFINISHED)):
        return [_whole_if_unsplit(holdings_of(Dataset(path)))]
    if is_run(path):
        from ...trainer.trained_on import trained_on  # It imports torch.

        return trained_on(path)
    if is_shipped or without_credentials(path).endswith((".yaml", ".yml")):
        from ....pipeline.building.sources.holdings import holdings_of_recipe  # It imports Ray.

        return [_whole_if_unsplit(holdings_of_recipe(_load_recipe(path), executor()))]
    return []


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
