"""Cross-validation: deals the groups among folds, in the same way whichever fold is tested."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...recipes.errors import UserError
from ...recipes.schema import FOLDED_SPLIT, Folds, Recipe
from ..duplicates.joins import Clips
from ..duplicates.ties import Tie
from .placements import EarlierSplits, Placements
from .strata import KINDS, Dealer


@dataclass(frozen=True)
class Folding:
    groups: dict[tuple[str, str], int]  # The fold of each group that has one.
    recordings: dict[str, int]  # In place of speakers, where splits may share those.
    refused: dict[Tie, str]


def deal_folds(usable: Clips, recipe: Recipe, folds: Folds, settled: Placements, ties: Sequence[Tie]) -> Folding:
    """What is `settled` keeps its split whichever fold is tested, and so is in none."""
    placements, recordings = Placements(settled.joins), {}
    groups: dict[tuple[str, str], int] = {}
    fractions = {str(number): 1 / folds.count for number in range(folds.count)}
    dealer = Dealer(recipe, usable, placements, fractions, ties, are_folds=True)
    for kind in KINDS:
        members = dealer.members(kind)
        outside = {unit for unit, clip in members if settled.split_of(clip.group)}
        members = [(unit, clip) for unit, clip in members if unit not in outside]
        followers = {unit: fold for unit, clip in members if (fold := placements.split_of(clip.group))}
        fold_of = dealer.deal(kind, members, followers)
        for unit, clip in members:
            if unit in fold_of and kind in recipe.splits.disjoint:
                placements.place(clip.group, fold_of[unit], "it was dealt there")
                groups[kind, clip.group] = int(fold_of[unit])
            elif unit in fold_of:
                recordings[clip.name] = int(fold_of[unit])
    return Folding(groups, recordings, dealer.refused)


def kept_of_earlier(earlier: EarlierSplits, folding: Folding, folds: Folds) -> EarlierSplits:
    """All of it if it tested the same fold, and else none of its places. Refuses one that has other folds."""
    if not earlier.homes:
        return earlier
    if earlier.folds is None or earlier.folds.count != folds.count:
        has = f"has {earlier.folds.count} folds" if earlier.folds else "was built without splits.folds"
        raise UserError(
            f"The reused dataset {has}, so its splits cannot be kept in {folds.count} folds. "
            "Build one fold without --reuse, and reuse that for the others."
        )
    for home in earlier.homes:
        name, split = home.recording or home.group, home.split
        fold = folding.recordings.get(name) if home.recording else folding.groups.get((home.kind, name))
        if fold is not None and (split == FOLDED_SPLIT) != (fold == earlier.folds.test):
            raise UserError(
                f"The reused dataset tests fold {earlier.folds.test} and has {name} in {split}, but that is now in "
                f"fold {fold}. The sources, the seed or the keys that choose and split them have changed, so the folds "
                "would not test each group once. Undo that, or build one fold without --reuse and reuse it for the "
                "others."
            )
    return earlier if earlier.folds == folds else EarlierSplits(tested=earlier.tested)
