"""Deals whole units, such as speakers, to splits so that each gets what it needs and near its share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Card:
    """A unit as the dealer sees it."""

    weight: float
    group: str  # What counts towards a split's need.
    fits: Collection[str]  # The splits that could use it.


def deal(
    cards: Mapping[str, Card],
    settled: Mapping[str, str],
    needs: Mapping[str, int],
    fractions: Mapping[str, float],
    evenly: bool = False,
) -> dict[str, str]:
    """The split of each unit that is not `settled`, in the order of `cards`.

    `fractions` names the splits. Its first is the largest, and takes what the others leave, unless they are dealt
    `evenly`: each unit then goes to the split with the most room.
    """
    total = sum(card.weight for card in cards.values())
    largest, *others = fractions
    room = {name: fraction * total for name, fraction in fractions.items()}
    groups: dict[str, set[str]] = {name: set() for name in fractions}
    dealt: dict[str, str] = {}

    def give(name: str, unit: str) -> None:
        groups[name].add(cards[unit].group)
        room[name] -= cards[unit].weight
        if unit not in settled:
            dealt[unit] = name

    for unit, name in settled.items():
        if name in fractions:
            give(name, unit)
    free = [unit for unit in cards if unit not in settled]
    # Every split first gets the groups that it cannot do without: ones that fit its share, or else the smallest.
    # The splits that can use the fewest choose first.
    choice = {name: sum(name in cards[unit].fits for unit in free) for name in fractions}
    for name in sorted((*reversed(others), largest), key=choice.__getitem__):
        while (missing := needs[name] - len(groups[name])) > 0:
            if not (
                new := [unit for unit in free if cards[unit].group not in groups[name] and name in cards[unit].fits]
            ):
                break
            fitting = (unit for unit in new if cards[unit].weight <= room[name] / missing)
            unit = next(fitting, None) or min(new, key=lambda unit: cards[unit].weight)
            free.remove(unit)
            give(name, unit)

    if evenly:
        # The heavy ones first, so that the light ones can make up for them.
        light = total / len(fractions) / 8
        for unit in sorted(free, key=lambda unit: -max(cards[unit].weight, light)):
            give(max(room, key=room.__getitem__), unit)
        return dealt

    def taker(unit: str, share: float) -> str | None:
        return next(
            (name for name in others if share * cards[unit].weight <= room[name] and name in cards[unit].fits), None
        )

    left = []
    for unit in free:
        if name_with_room := taker(unit, 1):
            give(name_with_room, unit)
        else:
            left.append(unit)
    # One that does not fit may still bring a split nearer to its share.
    for unit in sorted(left, key=lambda unit: cards[unit].weight):
        give(taker(unit, 0.5 + 1e-12) or largest, unit)
    return dealt
