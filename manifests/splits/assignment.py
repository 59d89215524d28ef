"""Assigns whole groups, such as speakers, to splits so that each gets what it needs and near its share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Candidate:
    """What goes to one split whole: a merged group, a chain of tied ones or, where speakers are shared, a recording."""

    weight: float
    counts_as: str  # What counts towards a split's need.
    fits: Collection[str]  # The splits that could use it.


def assign(
    candidates: Mapping[str, Candidate],
    settled: Mapping[str, str],
    needs: Mapping[str, int],
    fractions: Mapping[str, float],
    evenly: bool = False,
) -> dict[str, str]:
    """The split of each group that is not `settled`, in the order of `candidates`.

    `fractions` names the splits. Its first is the largest, and takes what the others leave, unless they are filled
    `evenly`: each group then goes to the split with the most room.
    """
    total = sum(candidate.weight for candidate in candidates.values())
    largest, *others = fractions
    room = {split: fraction * total for split, fraction in fractions.items()}
    counted: dict[str, set[str]] = {split: set() for split in fractions}
    assigned: dict[str, str] = {}

    def give(split: str, group: str) -> None:
        counted[split].add(candidates[group].counts_as)
        room[split] -= candidates[group].weight
        if group not in settled:
            assigned[group] = split

    for group, split in settled.items():
        if split in fractions:
            give(split, group)
    free = [group for group in candidates if group not in settled]
    # Every split first gets the groups that it cannot do without: ones that fit its share, or else the smallest.
    # The splits that can use the fewest choose first.
    choice = {split: sum(split in candidates[group].fits for group in free) for split in fractions}
    for split in sorted((*reversed(others), largest), key=choice.__getitem__):
        while (missing := needs[split] - len(counted[split])) > 0:
            usable = (group for group in free if split in candidates[group].fits)
            if not (new := [group for group in usable if candidates[group].counts_as not in counted[split]]):
                break
            fitting = (group for group in new if candidates[group].weight <= room[split] / missing)
            group = next(fitting, None) or min(new, key=lambda group: candidates[group].weight)
            free.remove(group)
            give(split, group)

    if evenly:
        # The heavy ones first, so that the light ones can make up for them.
        light = total / len(fractions) / 8
        for group in sorted(free, key=lambda group: -max(candidates[group].weight, light)):
            give(max(room, key=room.__getitem__), group)
        return assigned

    def taker(group: str, share: float) -> str | None:
        weight, fits = candidates[group].weight, candidates[group].fits
        return next((split for split in others if share * weight <= room[split] and split in fits), None)

    left = []
    for group in free:
        if split_with_room := taker(group, 1):
            give(split_with_room, group)
        else:
            left.append(group)
    # One that does not fit may still bring a split nearer to its share.
    for group in sorted(left, key=lambda group: candidates[group].weight):
        give(taker(group, 0.5 + 1e-12) or largest, group)
    return assigned
