"""Cross-validation: assigns the groups to folds, in the same way whichever fold is tested."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...common.errors import UserError
from ...recipes.schema import FOLDED_SPLIT, Folds, Recipe
from ..recordings import Recordings
from ..records import Tie
from .placements import EarlierSplits, Placements
from .strata import KINDS, Assigner


@dataclass(frozen=True)
class Folding:
    groups: dict[tuple[str, str], int]  # The fold of each group that has one.
    recordings: dict[str, int]  # In place of speakers, where splits may share those.
    refused: dict[Tie, str]


def assign_folds(usable: Recordings, recipe: Recipe, folds: Folds, settled: Placements, ties: Sequence[Tie]) -> Folding:
    """What is `settled` keeps its split whichever fold is tested, and so is in none."""
    placements, recordings = Placements(settled.joins), {}
    groups: dict[tuple[str, str], int] = {}
    fractions = {str(number): 1 / folds.count for number in range(folds.count)}
    assigner = Assigner(recipe, usable, placements, fractions, ties, are_folds=True)
    for kind in KINDS:
        members = assigner.members(kind)
        outside = {merged for merged, clip in members if settled.split_of(clip.group)}
        members = [(merged, clip) for merged, clip in members if merged not in outside]
        followers = {merged: fold for merged, clip in members if (fold := placements.split_of(clip.group))}
        fold_of = assigner.assign(kind, members, followers)
        for merged, clip in members:
            if merged in fold_of and kind in recipe.splits.disjoint:
                placements.place(clip.group, fold_of[merged], "it was assigned there")
                groups[kind, clip.group] = int(fold_of[merged])
            elif merged in fold_of:
                recordings[clip.name] = int(fold_of[merged])
    return Folding(groups, recordings, assigner.refused)


def kept_of_earlier(earlier: EarlierSplits, folding: Folding, folds: Folds) -> EarlierSplits:
    """All of it if it tested the same fold, and else none of its places. Refuses one that has other folds."""
    if not earlier.assignments:
        return earlier
    if earlier.folds is None or earlier.folds.count != folds.count:
        has = f"has {earlier.folds.count} folds" if earlier.folds else "was built without splits.folds"
        raise UserError(
            f"The reused dataset {has}, so its splits cannot be kept in {folds.count} folds. "
            "Build one fold without --reuse, and reuse that for the others."
        )
    for previous in earlier.assignments:
        name, split = previous.recording or previous.group, previous.split
        fold = folding.recordings.get(name) if previous.recording else folding.groups.get((previous.kind, name))
        if fold is not None and (split == FOLDED_SPLIT) != (fold == earlier.folds.test):
            raise UserError(
                f"The reused dataset tests fold {earlier.folds.test} and has {name} in {split}, but that is now in "
                f"fold {fold}. The sources, the seed or the keys that choose and split them have changed, so the folds "
                "would not test each group once. Undo that, or build one fold without --reuse and reuse it for the "
                "others."
            )
    return earlier if earlier.folds == folds else EarlierSplits(tested=earlier.tested)
