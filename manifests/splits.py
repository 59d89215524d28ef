"""Deals speakers, noise recordings and rooms out to the splits, before anything is mixed."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..recipes.errors import UserError
from ..recipes.schema import GroupKind, Recipe
from ..recipes.seeding import digest
from .clips import Clip

Clips = Mapping[GroupKind, Sequence[Clip]]


@dataclass(frozen=True)
class Split:
    """All that one split's samples may draw on: clips by group, in a fixed order."""

    name: str
    speakers: list[list[Clip]]
    noises: list[list[Clip]]
    rooms: list[list[Clip]]

    @property
    def groups(self) -> dict[GroupKind, list[str]]:
        kinds: dict[GroupKind, list[list[Clip]]] = {"speaker": self.speakers, "noise": self.noises, "room": self.rooms}
        return {kind: [clips[0].group for clips in groups] for kind, groups in kinds.items()}


def make_splits(clips: Clips, recipe: Recipe) -> list[Split]:
    pins = {group: name for name, groups in recipe.splits.pin.items() for group in groups}
    _check_pins_exist(pins, {clip.group for of_kind in clips.values() for clip in of_kind})
    needs: dict[GroupKind, int] = {
        "speaker": 2 if recipe.groups.negatives else 1,
        "noise": 1,
        "room": 1 if recipe.mix.reverb_probability > 0 else 0,
    }
    speakers, noises, rooms = (_split_kind(kind, clips[kind], need, pins, recipe) for kind, need in needs.items())
    return [Split(name, speakers[name], noises[name], rooms[name]) for name in recipe.splits.names]


def _split_kind(
    kind: GroupKind, clips: Sequence[Clip], need: int, pins: Mapping[str, str], recipe: Recipe
) -> dict[str, list[list[Clip]]]:
    names = recipe.splits.names
    disjoint = kind in recipe.splits.disjoint
    # Where speakers may be shared, their recordings still may not.
    by_recording = kind == "speaker" and not disjoint
    units: dict[str, list[Clip]] = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: (clip.source, clip.path, clip.segment)):
        units[f"{clip.source}/{clip.path}" if by_recording else clip.group].append(clip)
    held = {name: [unit for unit, own in units.items() if pins.get(own[0].group) == name] for name in names}
    free = [unit for unit, own in units.items() if own[0].group not in pins]
    free.sort(key=lambda unit: digest(recipe.seed, "split", unit))

    if disjoint or by_recording:
        wanted = len(units) - len(free) + sum(max(need - len(held[name]), 0) for name in names)
        if len(units) < wanted and disjoint:
            raise UserError(_too_few(kind, need, wanted, len(units), names, is_pinned=len(free) < len(units)))
        _deal(units, held, free, need, recipe.splits.fractions, by_duration=kind != "room")
    else:
        held = {name: held[name] + free for name in names}

    result = {name: _by_group([clip for unit in held[name] for clip in units[unit]]) for name in names}
    for name, groups in result.items():
        if len(groups) < need:
            raise UserError(
                f"Split {name} needs {need} {kind} group(s) and gets {len(groups)}. "
                "Add some, pin fewer elsewhere, or use fewer splits in splits.fractions."
            )
    return result


def _deal(
    units: Mapping[str, list[Clip]],
    held: dict[str, list[str]],
    free: list[str],
    need: int,
    fractions: Mapping[str, float],
    by_duration: bool,
) -> None:
    """Moves every unit from `free` to `held`, whose first split is the largest and takes what the others leave."""
    weight = {unit: sum(clip.duration_s for clip in own) if by_duration else 1.0 for unit, own in units.items()}
    total = sum(weight.values())
    largest, *others = held
    group_of = {unit: own[0].group for unit, own in units.items()}
    groups = {name: Counter(group_of[unit] for unit in held[name]) for name in held}
    room = {name: fractions[name] * total - sum(weight[unit] for unit in held[name]) for name in held}

    def give(name: str, unit: str) -> None:
        held[name].append(unit)
        groups[name][group_of[unit]] += 1
        room[name] -= weight[unit]

    # Every split first gets the groups that it cannot do without: ones that fit its share, or else the smallest.
    for name in (*reversed(others), largest):
        while (missing := need - len(groups[name])) > 0:
            if not (new := [unit for unit in free if group_of[unit] not in groups[name]]):
                break
            fitting = (unit for unit in new if weight[unit] <= room[name] / missing)
            unit = next(fitting, None) or min(new, key=weight.__getitem__)
            free.remove(unit)
            give(name, unit)
    left = []
    for unit in free:
        if taker := next((name for name in others if weight[unit] <= room[name]), None):
            give(taker, unit)
        else:
            left.append(unit)
    # One that does not fit may still bring a split nearer to its share.
    for unit in sorted(left, key=weight.__getitem__):
        give(next((name for name in others if weight[unit] / 2 < room[name]), largest), unit)


def _by_group(clips: Sequence[Clip]) -> list[list[Clip]]:
    groups = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: (clip.source, clip.path, clip.segment)):
        groups[clip.group].append(clip)
    return [groups[group] for group in sorted(groups)]


def _too_few(kind: GroupKind, need: int, wanted: int, found: int, names: Sequence[str], is_pinned: bool) -> str:
    why = ", so that samples have negatives" if need > 1 else ""
    other_fix = {
        "speaker": "set groups.negatives to 0" if need > 1 else "take speaker out of splits.disjoint",
        "noise": "take noise out of splits.disjoint",
        "room": "set mix.reverb_probability to 0",
    }
    return (
        f"The splits ({', '.join(names)}) need {wanted} {kind} groups: {need} each{why}"
        f"{', counting splits.pin' if is_pinned else ''}. The sources have {found}. "
        f"Add {wanted - found} more, use fewer splits in splits.fractions, or {other_fix[kind]}."
    )


def _check_pins_exist(pins: Mapping[str, str], groups: set[str]) -> None:
    for group, name in pins.items():
        if group not in groups:
            same_id = sorted(known for known in groups if known.partition(":")[2] == group)
            close = same_id or difflib.get_close_matches(group, sorted(groups), n=1, cutoff=0)
            raise UserError(
                f"splits.pin.{name}: no usable file belongs to the group {group}. "
                f"Groups are written namespace:id; the closest is {close[0]}."
            )
