"""`evaluate`: from what the user typed to systems, and from the results to the terminal."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.console import Console

from ..pipeline.dataset.folder import REPORT
from ..recipes.errors import UserError
from ..training.evaluation.results import CLEAN, UNPROCESSED, Results
from ..training.evaluation.systems import System, name_runs
from ..training.evaluation.tables import remarks, table
from .output import say, show_table

FAILURES_SHOWN = 5
MOST_STEPS = 10_000
COLUMN_GAP = 3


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
        own = _folder_name(folder)
        systems.append(System(name or (own if taken.count(own) == 1 else str(folder)), estimates=folder))
    return systems


def show_results(results: Results) -> None:
    headings, rows = table(results)
    # In blocks of columns, since a table that is squeezed to fit breaks its numbers.
    widths = [max(map(cell_len, column)) + COLUMN_GAP for column in zip(headings, *rows, strict=True)]
    blocks = [[0]]
    for column in range(1, len(headings)):
        if len(blocks[-1]) > 1 and sum(widths[own] for own in (*blocks[-1], column)) >= Console().width:
            blocks.append([0])
        blocks[-1].append(column)
    for block in blocks:
        show_table([headings[column] for column in block], [[row[column] for column in block] for row in rows])
    for line in remarks(results):
        say(line)
    causes = list(dict.fromkeys(f"  {own.file} of {own.system}: {own.reason}" for own in results.failures))
    if causes:
        say("\n".join(["Failed:", *causes[:FAILURES_SHOWN], *["  ..."] * (len(causes) > FAILURES_SHOWN)]))
    say(f"Subsets, intervals, figures and examples: {results.folder / REPORT}")


def _named(text: str) -> tuple[str | None, Path]:
    """A path that exists is a path, even with = in it."""
    name, equals, path = text.partition("=")
    if not equals or os.path.exists(text):
        return None, Path(text)
    if not path:
        raise UserError(f"{text} has no path after its =.")
    return name.strip() or None, Path(os.path.expanduser(path))


def _folder_name(folder: Path) -> str:
    name = os.path.basename(os.path.abspath(folder))
    return f"{name} (estimate)" if name in (CLEAN, UNPROCESSED) else name
