"""The groups whose split is settled before any is dealt, and those that no mixed split may use."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...recipes.corpora.identity import plain_spelling
from ...recipes.errors import UserError
from ...recipes.schema import Folds, GroupKind, Recipe
from ..clips import Clip
from ..duplicates.joins import Clips, Join, Units, explain


@dataclass(frozen=True)
class EarlierSplits:
    """Where an earlier dataset put what the next one must leave in place."""

    groups: Mapping[tuple[GroupKind, str], str] = field(default_factory=dict)  # Those that were in one split only.
    recordings: Mapping[str, str] = field(default_factory=dict)  # Of speech, as `source/path`.
    tested: Collection[str] = ()  # The groups of its official test sets.
    keys: Collection[str] = ()
    folds: Folds | None = None


class Placements:
    def __init__(self, joins: Sequence[Join]) -> None:
        self.joins, self.unit = joins, Units(join.groups for join in joins)
        self._placed: dict[str, tuple[str, str, str]] = {}

    def split_of(self, group: str) -> str | None:
        placed = self._placed.get(self.unit(group))
        return placed[0] if placed else None

    def cause_of(self, group: str) -> str | None:
        placed = self._placed.get(self.unit(group))
        return f"{group} is in {placed[0]} because {placed[2]}" if placed else None

    def place(self, group: str, split: str, cause: str, fix: str = "") -> None:
        """`cause` completes "... because"."""
        first_split, first_group, first_cause = self._placed.setdefault(self.unit(group), (split, group, cause))
        if first_split != split:
            link = "" if first_group == group else f" But they are one: {explain(self.joins, first_group, group)}."
            raise UserError(
                f"{first_group} belongs to {first_split} because {first_cause}, and {group} to {split} because "
                f"{cause}.{link} {fix or 'Pin both to one split, or remove one of the files.'}"
            )


def groups_of(clip: Clip) -> tuple[str, ...]:
    return (clip.group, *clip.pair.noise_groups) if clip.pair else (clip.group,)


def settle(clips: Clips, recipe: Recipe, pinned: Mapping[str, str], placements: Placements) -> None:
    splits, largest = recipe.splits, recipe.splits.names[0]
    for group, name in pinned.items():
        placements.place(group, name, "of splits.pin")
    for clip in clips["speaker"]:
        if clip.train_only:
            placements.place(clip.group, largest, "its corpus does not say who speaks", "Remove the pin.")
        if clip.pair and "noise" in splits.disjoint:
            fix = "To split training pairs by speaker, take noise out of splits.disjoint."
            for group in groups_of(clip):
                placements.place(group, largest, f"the training pairs of {clip.source} share their noise", fix)


def settle_earlier(clips: Clips, recipe: Recipe, earlier: EarlierSplits, placements: Placements) -> None:
    distinct = {(kind, clip.group) for kind in recipe.splits.disjoint for clip in clips[kind]}
    # By any spelling, as a spreadsheet may since have dropped the zeros of every id.
    present = {(kind, plain_spelling(group)): group for kind, group in sorted(distinct)}
    for (kind, spelled), name in earlier.groups.items():
        if (key := (kind, plain_spelling(spelled))) in present:
            require_split(name, recipe)
            cause = f"the reused dataset has {'it' if spelled == present[key] else spelled} there"
            placements.place(present[key], name, cause, "Undo that, or build without --reuse.")


def require_split(name: str, recipe: Recipe) -> None:
    if name not in recipe.splits.names:
        raise UserError(
            f"The reused dataset has a split {name}, and the recipe has none. "
            "Add it to splits.fractions, or build without --reuse."
        )
