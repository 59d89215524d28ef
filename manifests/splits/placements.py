"""The groups whose split is settled before any is assigned, and those that no mixed split may use."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...common.errors import UserError
from ...recipes.folds import Folds
from ...recipes.schema import Recipe
from ..clips import Clip
from ..duplicates.joins import MergedGroups, explain
from ..recordings import Recordings
from ..records import Join

MOST_NAMED = 5


class PreviousAssignment(NamedTuple):
    """The split in which an earlier dataset had a group, which goes by today's name."""

    kind: str
    group: str
    split: str
    was_called: str = ""  # If that was another name.
    files: tuple[str, ...] = ()  # An earlier one and today's that show it.
    recording: str = ""  # Where splits may share speakers, each recording is assigned by itself.

    @property
    def cause(self) -> str:
        shown = f" ({self.files[1]} was {self.files[0]})" if len(set(self.files)) > 1 else ""
        return f"the reused dataset has {self.was_called or 'it'} there{shown}"


@dataclass(frozen=True)
class EarlierSplits:
    """Where an earlier dataset put what the next one must leave in place."""

    assignments: Sequence[PreviousAssignment] = ()
    tested: Collection[str] = ()  # The groups of its official test sets.
    keys: Collection[str] = ()
    folds: Folds | None = None


class Placements:
    def __init__(self, joins: Sequence[Join]) -> None:
        self.joins, self.merged_group = joins, MergedGroups(join.groups for join in joins)
        self.keeps_earlier = False  # Some groups are where a reused dataset has them.
        self._placed: dict[str, tuple[str, str, str]] = {}

    def split_of(self, group: str) -> str | None:
        placed = self._placed.get(self.merged_group(group))
        return placed[0] if placed else None

    def cause_of(self, group: str) -> str | None:
        placed = self._placed.get(self.merged_group(group))
        return f"{group} is in {placed[0]} because {placed[2]}" if placed else None

    def place(self, group: str, split: str, cause: str, fix: str = "") -> None:
        """`cause` completes "... because"."""
        first_split, first_group, first_cause = self._placed.setdefault(self.merged_group(group), (split, group, cause))
        if first_split != split:
            link = "" if first_group == group else f" But they are one: {explain(self.joins, first_group, group)}."
            raise UserError(
                f"{first_group} belongs to {first_split} because {first_cause}, and {group} to {split} because "
                f"{cause}.{link} {fix or 'Pin both to one split, or remove one of the files.'}"
            )


def groups_of(clip: Clip) -> tuple[str, ...]:
    return (clip.group, *clip.pair.noise_groups) if clip.pair else (clip.group,)


def settle(
    clips: Recordings, recipe: Recipe, pinned: Mapping[str, str], placements: Placements, with_pairs: Mapping[str, str]
) -> None:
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
    for group in sorted(with_pairs.keys() & {clip.group for clip in clips["noise"]}):
        placements.place(group, largest, with_pairs[group], "Remove the pin, or take noise out of splits.disjoint.")


def settle_earlier(
    clips: Recordings, recipe: Recipe, earlier: EarlierSplits, pinned: Mapping[str, str], placements: Placements
) -> dict[str, str]:
    """Places the groups. Returns the splits of the recordings, where splits may share speakers."""
    merged_group, splits = placements.merged_group, recipe.splits
    # A pin takes along the groups that are joined to its own, if they were in one split with it.
    released = {
        (merged_group(previous.group), previous.split) for previous in earlier.assignments if previous.group in pinned
    }
    assignments = [
        previous for previous in earlier.assignments if (merged_group(previous.group), previous.split) not in released
    ]
    assignments = [previous for previous in assignments if previous.recording or previous.kind in splits.disjoint]
    usable = {name for kind_clips in clips.values() for clip in kind_clips for name in (clip.name, *groups_of(clip))}
    binding = [previous for previous in assignments if (previous.recording or previous.group) in usable]
    _check_splits_remain(binding, splits.names)

    recordings = Placements(
        [replace(join, groups=(join.files[0], join.files[1])) for join in placements.joins if join.files]
    )
    for previous in sorted(binding, key=lambda previous: not previous.recording):
        fix = f"Undo that, pin {previous.group} to the split that it should be in, or build without --reuse."
        if previous.recording:
            recordings.place(previous.recording, previous.split, previous.cause, fix)
        if not previous.recording or placements.split_of(previous.group):
            placements.place(previous.group, previous.split, previous.cause, fix)
    # A group that is left out this time binds nothing, but new groups that are joined to it go where it was.
    for previous in assignments:
        if not (previous.recording or placements.split_of(previous.group)) and previous.split in splits.names:
            placements.place(previous.group, previous.split, previous.cause)
    placements.keeps_earlier = bool(binding)
    return {previous.recording: previous.split for previous in binding if previous.recording}


def _check_splits_remain(assignments: Sequence[PreviousAssignment], names: Collection[str]) -> None:
    if gone := min({previous.split for previous in assignments} - set(names), default=None):
        groups = sorted({previous.group for previous in assignments if previous.split == gone})
        more = f" and {len(groups) - MOST_NAMED:,} more" if len(groups) > MOST_NAMED else ""
        raise UserError(
            f"The reused dataset has a split {gone}, and the recipe has none, so {', '.join(groups[:MOST_NAMED])}"
            f"{more} would move. Give {gone} a fraction above 0 in splits.fractions, pin its groups to other splits, "
            "or build without --reuse."
        )
