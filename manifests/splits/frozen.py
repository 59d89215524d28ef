"""Keeps what would leak into a frozen split out of the others. The lineage says what that is."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ...common.errors import UserError
from ...recipes.schema import Recipe
from ..clips import Clip
from ..duplicates.joins import MergedGroups
from ..recordings import Recordings
from ..records import Join, Tie
from .placements import groups_of

LEFT_OUT = "leaks_into_frozen"


@dataclass(frozen=True)
class FrozenSplit:
    """What of today's sources belongs to it, by today's names."""

    name: str
    is_official: bool
    files: Collection[tuple[str, str]]  # The name and hash of each that it holds.
    groups: set[str] = field(default_factory=set)
    recordings: set[str] = field(default_factory=set)  # Also where splits may share their groups.
    heirs: set[tuple[str, str]] = field(default_factory=set)  # Each of its groups that is known again, and as which.


def without_frozen(recipe: Recipe, names: Collection[str]) -> Recipe:
    """The other splits share all that is left, in the proportions that they had."""
    splits = recipe.splits
    kept = {
        key: {name: value for name, value in getattr(splits, key).items() if name not in names}
        for key in ("fractions", "pin", "hours")
    }
    total = sum(kept["fractions"].values()) or 1
    kept["fractions"] = {name: fraction / total for name, fraction in kept["fractions"].items()}
    return recipe.model_copy(update={"splits": splits.model_copy(update=kept)})


def leave_out_leaks(
    clips: Recordings, frozen: FrozenSplit, joins: Sequence[Join], ties: Sequence[Tie], pinned: Mapping[str, str]
) -> tuple[Recordings, list[str]]:
    """The clips that the other splits may use, and the names of the rest, but for those that `frozen` holds."""
    merged_group = MergedGroups(join.groups for join in joins)
    merged_file = MergedGroups(join.files for join in joins if join.files)
    barred = set(map(merged_group, frozen.groups))
    for group, split in pinned.items():
        if split != frozen.name and merged_group(group) in barred:
            raise UserError(
                f"splits.pin.{split}: {group} would leak into the frozen split {frozen.name}. Remove the pin, or "
                f"leave {frozen.name} out of splits.frozen, which gives up its samples."
            )
    barred |= {merged_group(group) for group, split in pinned.items() if split == frozen.name}
    links = [list(map(merged_group, tie.groups)) for tie in ties]
    tied = {group for link in links if not barred.isdisjoint(link) for group in link}
    barred_files = set(map(merged_file, frozen.recordings))
    # A tie is a guess, which a pin and an official test set outrank.
    guessed = tied - set(map(merged_group, pinned))

    def leaks(clip: Clip) -> bool:
        groups, test_set = set(map(merged_group, groups_of(clip))), clip.pair and clip.pair.test_set
        is_proved = not barred.isdisjoint(groups) or merged_file(clip.name) in barred_files
        if not test_set:
            return is_proved or not guessed.isdisjoint(groups)
        if is_proved and not frozen.is_official:
            raise UserError(
                f"{clip.name} of the official test set {test_set} shares a group or a recording with the frozen split "
                f"{frozen.name}, and neither may lose a sample. Build that test set as a dataset of its own."
            )
        return test_set == frozen.name

    usable, left_out = {kind: list(kind_clips[:0]) for kind, kind_clips in clips.items()}, []
    for kind, kind_clips in clips.items():
        for clip in kind_clips:
            if not leaks(clip):
                usable[kind].append(clip)
            elif (clip.name, clip.sha256) not in frozen.files:
                left_out.append(clip.name)
    return usable, left_out
