"""A sweep file, and the configs that it stands for."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from ...common.errors import UserError
from ...recipes.documents import find_document, load_document
from ...recipes.fields import Section
from ..evaluation.metrics import Scoring
from ..trainer.config import SHIPPED as SHIPPED_CONFIGS
from ..trainer.config import Config, differences, load_config

SHIPPED = Path(__file__).parent / "shipped"
MOST_TRIALS = 1000


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{a: {b: 1}} as {a.b: 1}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= dotted(value, f"{prefix}{key}.") if value and isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _config_keys(tree: dict[str, Any]) -> dict[str, Any]:
    if "seed" in tree:
        raise ValueError("seed does not belong here. List the seeds under `seeds`.")
    return dotted(tree)


def _axes(grid: dict[str, Any]) -> dict[str, Any]:
    for key, values in grid.items():
        if not values or not isinstance(values, list):
            raise ValueError(f"{key} should be a list of values, not {values!r}. A single value belongs under `set`.")
        _each_once(values)
    return grid


def _each_once(values: Sequence[Any]) -> Sequence[Any]:
    for position, value in enumerate(values[:MOST_TRIALS]):
        if value in values[:position]:
            raise ValueError(f"{value} is listed twice. Remove one.")
    return values


Changes = Annotated[dict[str, Any], AfterValidator(_config_keys)]


class SystemKeys(Section):
    config: str
    set: Changes = Field(default_factory=dict)


class Sweep(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    systems: dict[
        Annotated[str, StringConstraints(min_length=1)],
        Annotated[SystemKeys, BeforeValidator(lambda value: {"config": value} if isinstance(value, str) else value)],
    ] = Field(min_length=1)
    set: Changes = Field(default_factory=dict)
    grid: Annotated[Changes, AfterValidator(_axes)] = Field(default_factory=dict)
    seeds: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], AfterValidator(_each_once)] = Field(
        (0,), min_length=1
    )
    scoring: Scoring = Field(default_factory=Scoring)

    @model_validator(mode="after")
    def _is_within_the_limit(self) -> "Sweep":
        count = len(self.systems) * len(self.seeds) * math.prod(map(len, self.grid.values()))
        if count > MOST_TRIALS:
            raise ValueError(f"systems, grid and seeds make {count:,} trials, and the limit is {MOST_TRIALS:,}.")
        return self


@dataclass(frozen=True)
class Trial:
    """One seed of one row of the table."""

    system: str
    config_name: str
    config: Config

    @property
    def label(self) -> str:
        return f"{self.system}, seed {self.config.seed}"


@dataclass(frozen=True)
class Experiment:
    name: str
    trials: list[Trial]
    scoring: Scoring


def load_experiment(name: str | Path, overrides: Sequence[str] = ()) -> Experiment:
    path = find_document(name, SHIPPED)
    sweep, trials = load_document(path, Sweep, overrides), []
    for system, entry in sweep.systems.items():
        try:
            file = find_document(entry.config, SHIPPED_CONFIGS, path.parent)
            for label, config in _points(sweep, entry, file):
                trials += [Trial(f"{system}{label}", file.stem, replace(config, seed=seed)) for seed in sweep.seeds]
        except UserError as error:
            raise UserError(f"{path}: systems.{system}: {error}") from None
    return Experiment(path.stem, trials, sweep.scoring)


def _points(sweep: Sweep, entry: SystemKeys, file: Path) -> Iterator[tuple[str, Config]]:
    alone = _configured(file, entry.set)
    last_parts = [key.rpartition(".")[2] for key in sweep.grid]
    names = last_parts if len({*last_parts}) == len(last_parts) else list(sweep.grid)
    for values in product(*sweep.grid.values()):
        point = dict(zip(sweep.grid, values, strict=True))
        config = _configured(file, sweep.set, entry.set, point)
        # A key inside a section that is null brings the section back, which would undo an ablation.
        for key, old, new in differences(alone, config):
            if old is None and is_dataclass(new) and key not in sweep.set | point:
                raise UserError(
                    f"it has no {key}, and a key under `set` or `grid` would add one. "
                    "Set that key only for the systems that have it."
                )
        yield "".join(f" {name}={_as_text(value)}" for name, value in zip(names, values, strict=True)), config


def _configured(file: Path, *changes: Mapping[str, Any]) -> Config:
    return load_config(
        file, [f"{key}={json.dumps(value, default=str)}" for keys in changes for key, value in keys.items()]
    )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
