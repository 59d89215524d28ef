"""The systems that are compared, and which runs are seeds of one."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....common.errors import UserError
from ....common.files import Location, locate, without_credentials
from ...trainer.checkpoint import BEST, STATE, RunInfo, RunState, read_header, weights_file
from ...trainer.config import differences
from ...trainer.run_folder import FREE_KEYS
from ..results import CLEAN, UNPROCESSED

MOST_STEPS = 10_000


@dataclass(frozen=True)
class System:
    """A run, or a folder of another system's output. Those of one name are seeds of one system."""

    name: str
    run: Location | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)  # Overrides the run's.
    estimates: Location | None = None
    models: Mapping[str, str] = field(default_factory=dict)  # By kind, where the run's encoders are if they have moved.
    trust: tuple[str, ...] = ()  # The classes of other packages that the run may have imported.
    trained_on: tuple[str, ...] = ()  # Datasets, runs, recipes or folders, beside any that its run records.

    def __post_init__(self) -> None:
        if (self.run is None) == (self.estimates is None):
            raise UserError(f"The system {self.name} needs either a run or a folder of estimates.")
        if not self.name.strip() or not self.name.isprintable() or self.name in (UNPROCESSED, CLEAN):
            raise UserError(f"A system cannot be called {self.name!r}. Name it, as NAME={self.run or self.estimates}.")


def parse_systems(
    runs: Sequence[str], estimates: Sequence[str], steps: str | None, sampling: Mapping[str, Any]
) -> list[System]:
    """Each run or folder is PATH or NAME=PATH."""
    counts = (steps or "").replace(",", " ").split()
    if steps is not None and not (counts and all(n.isdecimal() and 0 < int(n[:9]) <= MOST_STEPS for n in counts)):
        raise UserError(f"--steps {steps}: expected whole numbers from 1 to {MOST_STEPS:,}, such as 4,8,16,32.")
    if (counts or sampling) and not runs:
        raise UserError("--steps and the other sampling options are for runs, and none is given.")
    named_runs, numbers = list(map(_named, runs)), sorted(set(map(int, counts)))
    names = name_runs([run for name, run in named_runs if name is None])
    systems = []
    for given, run in named_runs:
        for number in numbers or [0]:
            suffix = f", {number} step{'s' * (number != 1)}" if len(numbers) > 1 else ""
            changes = {**sampling, "steps": number} if number else sampling
            systems.append(System((given or names[run]) + suffix, run, changes))
    folders = list(map(_named, estimates))
    # Only names that the user gave may make seeds of one system.
    taken = [*{name for name, _ in (*named_runs, *folders) if name}, *set(names.values())]
    taken += [_folder_name(folder) for name, folder in folders if name is None]
    if clashes := [name for name in set(names.values()) if taken.count(name) > 1]:
        raise UserError(f"Two systems are called {clashes[0]}. Give each its own name, as NAME=PATH.")
    for name, folder in folders:
        default = _folder_name(folder)
        label = name or (default if taken.count(default) == 1 else without_credentials(folder))
        systems.append(System(label, estimates=folder))
    return systems


def with_training_data(systems: Sequence[System], trained_on: Sequence[str]) -> list[System]:
    """Each of `trained_on` is NAME=PATH. A run's name covers all its numbers of steps."""
    names = [re.sub(r", \d+ steps?$", "", system.name) if system.run else system.name for system in systems]
    paths = defaultdict(list)
    for text in trained_on:
        if not (name := max((name for name in names if text.startswith(f"{name}=")), key=len, default="")):
            known = ", ".join(dict.fromkeys(names))
            raise UserError(f"--trained-on {text}: expected NAME=DATASET, with the name of a system ({known}).")
        if not (path := text.removeprefix(f"{name}=")):
            raise UserError(f"{text} has no path after its =.")
        paths[name].append(path)
    return [replace(system, trained_on=tuple(paths[name])) for system, name in zip(systems, names, strict=True)]


def name_runs(runs: Sequence[Location]) -> dict[Location, str]:
    """Runs that differ only in seed get one name, and no others do."""
    infos = {run: read_header(weights_file(run), RunInfo) for run in runs}
    groups: list[list[Location]] = []
    for run in infos:
        group = next((seeds for seeds in groups if all(_are_seeds(run, other, infos) for other in seeds)), None)
        if group is None:
            groups.append([run])
        else:
            group.append(run)
    # From the ends of their paths, as much as tells them apart.
    for depth in range(1, max((len(_parts(run)) for run in runs), default=0) + 1):
        names = [shared_name(["/".join(_parts(run)[-depth:]) for run in seeds]) for seeds in groups]
        if len(set(names) - {"", UNPROCESSED, CLEAN}) == len(groups):
            break
    else:
        names = [" + ".join(map(without_credentials, seeds)) for seeds in groups]
    return {run: name for name, seeds in zip(names, groups, strict=True) for run in seeds} if runs else {}


def shared_name(names: Sequence[str]) -> str:
    """What is left of names such as b2-seed0 and b2-seed1 without the numbers that tell them apart."""
    if len(set(names)) == 1:
        return names[0]
    start = os.path.commonprefix(list(names))  # noqa: RUF071
    return re.sub(r"(?i)([\W_]+s|[\W_]*(seed|steps))?[\W_]*\d*$", "", start)


def steps_series(samplings: Mapping[str, Sequence[tuple[str, Mapping[str, Any]]]]) -> dict[str, dict[int, str]]:
    """The systems that differ only in steps, by a shared label and then by steps.

    `samplings` gives the weights' hash and the sampling of each system's seeds.
    """
    series: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for name, seeds in samplings.items():
        rest = sorted(str([weights, {**sampling, "steps": None}]) for weights, sampling in seeds)
        if len(steps := {sampling["steps"] for _, sampling in seeds}) == 1:
            series[tuple(rest)][steps.pop()] = name
    curves = [dict(sorted(by_steps.items())) for by_steps in series.values() if len(by_steps) > 1]
    labels = [shared_name(list(curve.values())) for curve in curves]
    return {
        label if label and labels.count(label) == 1 else " to ".join([curve[min(curve)], curve[max(curve)]]): curve
        for label, curve in zip(labels, curves, strict=True)
    }


def _are_seeds(run: Location, other: Location, infos: Mapping[Location, RunInfo]) -> bool:
    def origin(path: Location) -> tuple[Any, ...]:
        weights, info = weights_file(path), infos[path]
        init_from = read_header(state, RunState).init_from if (state := weights.with_name(STATE)).exists() else None
        # The best step differs by seed, and so can the number of steps in an epoch.
        progress = None if weights.name == BEST else info.step / max(info.total_steps, 1)
        return info.dataset_fingerprints, init_from, progress

    changed = [key for key, *_ in differences(infos[run].config, infos[other].config)]
    telling = [key for key in changed if key.startswith("sampling.") or not key.startswith(FREE_KEYS)]
    return telling == ["seed"] and origin(run) == origin(other)


def _named(text: str) -> tuple[str | None, Location]:
    """A path that exists is a path, and a URL a URL, even with = in it."""
    name, equals, path = text.partition("=")
    if not equals or "://" in name or os.path.exists(text):
        return None, locate(text)
    if not path:
        raise UserError(f"{text} has no path after its =.")
    return name.strip() or None, locate(os.path.expanduser(path))


def _parts(location: Location) -> tuple[str, ...]:
    return Path(os.path.abspath(location) if isinstance(location, Path) else without_credentials(location)).parts


def _folder_name(folder: Location) -> str:
    name = _parts(folder)[-1]
    return f"{name} (estimate)" if name in (CLEAN, UNPROCESSED) else name
