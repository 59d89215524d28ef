"""What a dataset holds, and where it came from: tables made from its index, splits.csv and dataset.json."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..cards.licences import rank_licences
from ..dataset.records.description import Description, RecordedRecipe
from .pages import MOST_ROWS, Table

MOST_SPLITS_COMPARED = 16
MOST_NAMES = 5  # In one cell.

Groups = Mapping[tuple[str, str], set[str]]  # By kind and split.


@dataclass(frozen=True)
class Totals:
    samples: int
    seconds: float
    speakers: int
    noises: int
    rooms: int

    @classmethod
    def of(cls, rows: pa.Table) -> "Totals":
        groups = rows["speaker"], pc.list_flatten(rows["noise_groups"]), rows["room"]
        return cls(
            len(rows), pc.sum(rows["duration_s"]).as_py(), *(pc.count_distinct(column).as_py() for column in groups)
        )


@dataclass(frozen=True)
class Share:
    name: str
    totals: Totals
    seconds_by_colour: dict[str, float]


def break_down(index: pa.Table, column: str) -> list[Share]:
    """By the column's values: splits in their order, others longest first. A last row adds up any that are left."""
    sums = _seconds_by(index, column)
    names = pc.unique(index[column]).to_pylist()
    if column != "split":
        names.sort(key=lambda name: -sums[name])
    shown = names if len(names) <= MOST_ROWS else names[: MOST_ROWS - 1]
    parts = [(name or "not given", [name]) for name in shown]
    if rest := names[len(shown) :]:
        parts.append((f"{len(rest):,} others", rest))
    counted = index.select(list({column, "speaker", "noise_groups", "room", "duration_s", "colour"}))
    shares = []
    for name, values in parts:
        rows = counted.filter(pc.is_in(counted[column], pa.array(values, pa.string())))
        shares.append(Share(name, Totals.of(rows), _seconds_by(rows, "colour")))
    return shares


def _seconds_by(rows: pa.Table, column: str) -> dict[Any, float]:
    sums = rows.group_by(column, use_threads=False).aggregate([("duration_s", "sum")])
    return dict(zip(sums[column].to_pylist(), sums["duration_s_sum"].to_pylist(), strict=True))


def group_sets(rows: Iterable[tuple[str, str, str]]) -> Groups:
    groups = defaultdict(set)
    for kind, group, split in rows:
        groups[kind, split].add(group)
    return groups


def overlaps(groups: Groups, splits: Sequence[str]) -> dict[str, list[list[int]]]:
    """For each kind that some split has, how many groups each pair of splits has in common."""
    shown = splits[:MOST_SPLITS_COMPARED]
    return {
        kind: [[len(groups[kind, row] & groups[kind, column]) for column in shown] for row in shown]
        for kind in ("speaker", "noise", "room")
        if any(groups[kind, split] for split in splits)
    }


def licences(recipe: RecordedRecipe) -> Table:
    """The strictest first, so that a long list of sources cannot push it off the page."""
    ranked = rank_licences(source.model_dump() for source in recipe.sources)
    rows = [[licence["licence"], licence["terms"], _some(licence["sources"], 20)] for licence in ranked]
    return Table(["Licence", "In short", "Sources"], rows, 3)


def sources(description: Description) -> Table:
    rows = []
    for source in sorted(description.recipe.sources, key=lambda source: source.name):
        totals = description.sources.get(source.name)
        usable = [totals.files, f"{totals.seconds / 3600:,.3f}"] if totals else [None, None]
        rows.append([source.name, source.role, source.corpus, *usable])
    return Table(["Source", "Role", "Corpus", "Usable files", "Hours"], rows, 3)


def bands(description: Description) -> Table:
    rows = [[kind.capitalize(), shares.rates, f"{shares.full:.1%}"] for kind, shares in description.bands.items()]
    return Table(["Of the", "The lowest usual rate that holds it", "Fills the rate"], rows, 2)


def skipped(description: Description) -> Table:
    reasons = sorted(description.skipped.items(), key=lambda item: -item[1].count)
    rows = [[reason, list(skipped.files[:MOST_NAMES]), skipped.count] for reason, skipped in reasons]
    return Table(["Reason", "Such as", "Files"], rows, 2)


def joins(description: Description) -> Table:
    every = description.joins
    rows = [[join.reason, _some(join.groups), list(join.files[:MOST_NAMES]) or None] for join in every[:MOST_ROWS]]
    return Table(["Reason", "Groups", "Files"], rows, 3, len(every) - len(rows))


def problems(audit: Mapping[str, Any]) -> Table:
    """A few of each check, so that one damaged shard cannot hide a leak."""
    seen: Counter[str] = Counter()
    rows = []
    for problem in audit["problems"]:
        seen[problem["check"]] += 1
        if seen[problem["check"]] <= MOST_NAMES:
            rows.append([problem["check"], problem["shard"], problem["message"].replace(f"{problem['dataset']}/", "")])
    return Table(["Check", "Shard", "Problem"], rows, 3, seen.total() - len(rows))


def _some(names: Sequence[str], most: int = MOST_NAMES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
