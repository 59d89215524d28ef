"""Gives each split its speakers, noise recordings and rooms, before anything is mixed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...recipes.errors import UserError
from ...recipes.schema import OWN_FOLDERS, GroupKind, Recipe
from ...recipes.seeding import digest
from ..clips import Clip
from ..duplicates.joins import Clips, Join, Units
from .dealing import Card, deal
from .hours import Held, cap_hours
from .placements import (
    EarlierSplits,
    Placements,
    check_named_groups,
    check_pins_are_usable,
    groups_of,
    require_split,
    settle,
)

# Rooms come before noise, so that noise recorded in a room follows it.
KINDS: tuple[GroupKind, ...] = ("speaker", "room", "noise")

Members = Sequence[tuple[str, Clip]]  # Each clip, after the unit that is dealt with it.


class Stratum(NamedTuple):
    source: str  # Empty for all the sources that serve every split.
    units: Mapping[str, Sequence[Clip]]
    splits: list[str]


@dataclass(frozen=True)
class Split:
    """All that one split's samples may draw on, in a fixed order. Each list is a group, or groups that were joined."""

    name: str
    speakers: list[list[Clip]]
    noises: list[list[Clip]]
    rooms: list[list[Clip]]
    is_test_set: bool = False

    @property
    def segments(self) -> list[Clip]:
        return [clip for clips in self.speakers for clip in clips]

    @property
    def groups(self) -> dict[GroupKind, list[str]]:
        speakers, noises, rooms = ({clip.group for clips in own for clip in clips} for own in self.units.values())
        noises.update(group for clip in self.segments if clip.pair for group in clip.pair.noise_groups)
        return {"speaker": sorted(speakers), "noise": sorted(noises), "room": sorted(rooms)}

    @property
    def units(self) -> dict[GroupKind, list[list[Clip]]]:
        return {"speaker": self.speakers, "noise": self.noises, "room": self.rooms}


@dataclass(frozen=True)
class Splitting:
    splits: list[Split]
    left_out: dict[str, list[str]]  # The names of usable files that no split has, by reason.
    trimmed_s: float  # Stretches of long recordings that held no speech or fitted no segment.
    hours: dict[str, dict[str, float]]  # Asked for and given, by key of the recipe.


def make_splits(
    clips: Clips,
    recipe: Recipe,
    joins: Sequence[Join] = (),
    reserved: Collection[str] = (),
    earlier: EarlierSplits | None = None,
) -> Splitting:
    """`reserved` are groups that official test sets hold, beyond those that their pairs name."""
    earlier, placements = earlier or EarlierSplits(), Placements(joins)
    check_named_groups(
        recipe, {*reserved, *(group for own in clips.values() for clip in own for group in groups_of(clip))}
    )
    test_sets = _test_sets(clips["speaker"], recipe, placements.unit)
    tested = {*earlier.tested, *(group for split in test_sets for own in split.groups.values() for group in own)}
    usable, left_out = _usable(clips, tested, reserved, placements.unit)
    usable_groups = {group for own in usable.values() for clip in own for group in groups_of(clip)}
    check_pins_are_usable(recipe, usable_groups, {*tested, *reserved}, placements)
    if not usable["speaker"] and test_sets and all(source.role != "speech" for source in recipe.sources):
        return Splitting(test_sets, left_out, 0.0, {})

    settle(usable, recipe, earlier, placements)
    held: Held = {kind: _deal_kind(kind, usable, recipe, placements, earlier) for kind in KINDS}
    trimmed = 0
    for name, files in held["speaker"].items():
        limits, copies = _limits_of(name, recipe), recipe.mix_of(name).copies
        segments = [own.with_copies(1 if clip.pair else copies) for clip in files for own in clip.segments(limits)]
        held["speaker"][name] = segments
        left_out["too_short"] += [clip.name for clip in files if not clip.spans(limits)]
        trimmed += sum(clip.num_samples for clip in files if clip.spans(limits))
        trimmed -= sum(clip.num_samples for clip in segments)
    hours = cap_hours(held, recipe, earlier.keys)

    splits = []
    for name in recipe.splits.names:
        speakers, rooms, noises = (_by_unit(held[kind][name], placements.unit) for kind in KINDS)
        splits.append(Split(name, speakers, noises, rooms))
    for split in splits:
        for kind, units in split.units.items():
            if len(units) < (need := _need(kind, split.name, usable, recipe)):
                raise UserError(
                    f"Split {split.name} needs {need} {kind} group(s) and gets {len(units)}. Add some, pin fewer "
                    "elsewhere, allow it more hours or shorter clips, or use fewer splits in splits.fractions."
                )
    return Splitting([*splits, *test_sets], left_out, trimmed / recipe.sample_rate, hours)


def _test_sets(speech: Sequence[Clip], recipe: Recipe, unit: Units) -> list[Split]:
    by_name = defaultdict(list)
    for clip in speech:
        if clip.pair and clip.pair.test_set:
            by_name[clip.pair.test_set].append(clip)
    for name, clips in by_name.items():
        if name in recipe.splits.fractions or name in OWN_FOLDERS:
            raise UserError(
                f"Source {clips[0].source} has a test set called {name}, and that name is taken. Rename it."
            )
        if len(kinds := {clip.reference is None: clip.name for clip in clips}) > 1:
            raise UserError(
                f"In the test set {name}, {kinds[False]} has a clean reference and {kinds[True]} has none. "
                "Give every file one, or make them two test sets."
            )
    return [Split(name, _by_unit(by_name[name], unit), [], [], is_test_set=True) for name in sorted(by_name)]


def _usable(
    clips: Clips, tested: Collection[str], reserved: Collection[str], unit: Units
) -> tuple[Clips, dict[str, list[str]]]:
    """The clips that mixed splits may use, in a fixed order, and the names of the others by reason."""
    barred_to_pairs = set(map(unit, tested))
    barred = barred_to_pairs | set(map(unit, reserved))
    usable: dict[GroupKind, list[Clip]] = {kind: [] for kind in KINDS}
    left_out = defaultdict(list)
    for kind in KINDS:
        seen = set()
        for clip in sorted(clips[kind], key=lambda clip: clip.order):
            if clip.pair and clip.pair.test_set:
                continue
            if not (barred_to_pairs if clip.pair else barred).isdisjoint(map(unit, groups_of(clip))):
                left_out["in_test_set"].append(clip.name)
            elif clip.pair and clip.reference is None:
                raise UserError(f"{clip.name} has no clean reference, so it cannot train. Put it in a test set.")
            elif kind != "speaker" and (unit(clip.group), clip.sha256) in seen:
                left_out["duplicate"].append(clip.name)
            else:
                usable[kind].append(clip)
                if kind != "speaker":
                    seen.add((unit(clip.group), clip.sha256))
    return usable, left_out


def _deal_kind(
    kind: GroupKind, usable: Clips, recipe: Recipe, placements: Placements, earlier: EarlierSplits
) -> dict[str, list[Clip]]:
    names, clips = recipe.splits.names, usable[kind]
    if kind != "speaker" and kind not in recipe.splits.disjoint:
        return {name: [clip for clip in clips if placements.split_of(clip.group) in (None, name)] for name in names}

    # Where speakers may be shared, their recordings still may not.
    by_recording = kind not in recipe.splits.disjoint
    recording = Units(join.files for join in placements.joins if join.files and by_recording)
    members = [(recording(clip.name) if by_recording else placements.unit(clip.group), clip) for clip in clips]
    settled = _settled(members, recipe, placements, earlier.recordings if by_recording else {})
    split_of = _deal_strata(kind, _strata(members, recipe), settled, usable, recipe, placements)

    held: dict[str, list[Clip]] = {name: [] for name in names}
    for unit, clip in members:
        held[split_of[unit]].append(clip)
        if not by_recording:
            placements.place(clip.group, split_of[unit], "it was dealt there")
    return held


def _settled(members: Members, recipe: Recipe, placements: Placements, recordings: Mapping[str, str]) -> dict[str, str]:
    """The split of each unit that has one before any is dealt."""
    split_of = {}
    for unit, clip in members:
        if name := placements.split_of(clip.group) or recordings.get(clip.name):
            require_split(name, recipe)
            split_of[unit] = name
    return split_of


def _strata(members: Members, recipe: Recipe) -> list[Stratum]:
    """A source with hours by split is dealt on its own, so that each split that it names gets some of it."""
    names = recipe.splits.names
    own_splits = {source.name: source.hours for source in recipe.sources if isinstance(source.hours, dict)}
    units: dict[str, dict[str, list[Clip]]] = defaultdict(lambda: defaultdict(list))
    for unit, clip in members:
        units[clip.source if clip.source in own_splits else ""][unit].append(clip)
    return [
        Stratum(source, units[source], [name for name in names if name in own_splits.get(source, names)])
        for source in sorted(units)
    ]


def _deal_strata(
    kind: GroupKind,
    strata: Sequence[Stratum],
    settled_before: Mapping[str, str],
    usable: Clips,
    recipe: Recipe,
    placements: Placements,
) -> dict[str, str]:
    """The split of every unit. The last stratum to serve a split makes up what it still needs."""
    split_of = dict(settled_before)
    groups: dict[str, set[str]] = defaultdict(set)
    for number, (source, units, own_names) in enumerate(strata, start=1):
        cards = _cards(kind, units, own_names, recipe, placements.unit)
        settled = {unit: split_of[unit] for unit in cards if unit in split_of}
        needs = {}
        for name in own_names:
            need, is_last = _need(kind, name, usable, recipe), all(name not in own.splits for own in strata[number:])
            needs[name] = max(need - len(groups[name]) if is_last else 0, 1 if source else 0)
        wanted = len(settled) + sum(max(needs[name] - list(settled.values()).count(name), 0) for name in own_names)
        if len(cards) < wanted and kind in recipe.splits.disjoint:
            raise UserError(_too_few(kind, source, needs, wanted, len(cards), bool(settled), bool(placements.joins)))
        fractions = {name: recipe.splits.fractions[name] for name in own_names}
        scale = (sum(fractions.values()) or 1) if source else 1
        split_of |= deal(cards, settled, needs, {name: fraction / scale for name, fraction in fractions.items()})
        for unit, card in cards.items():
            groups[split_of[unit]].add(card.group)
    return split_of


def _cards(
    kind: GroupKind, units: Mapping[str, Sequence[Clip]], names: Sequence[str], recipe: Recipe, unit_of: Units
) -> dict[str, Card]:
    """In the order of dealing, which the seed sets."""
    limits = {name: _limits_of(name, recipe) if kind == "speaker" else 0 for name in names}

    def seconds(clip: Clip) -> float:
        spans = next(filter(None, clip.cuts), None) or clip.spans(0)
        return sum(end - start for start, end in spans) / clip.sample_rate

    return {
        unit: Card(
            weight=1.0 if kind == "room" else sum(map(seconds, units[unit])),
            group=unit_of(units[unit][0].group),
            fits=[name for name in names if any(clip.spans(limits[name]) for clip in units[unit])],
        )
        for unit in sorted(units, key=lambda unit: digest(recipe.seed, "split", unit))
    }


def _limits_of(split: str, recipe: Recipe) -> int:
    return recipe.all_limits.index(recipe.mix_of(split).limits(recipe.sample_rate))


def _need(kind: GroupKind, split: str, usable: Clips, recipe: Recipe) -> int:
    if kind == "speaker":
        return 2 if recipe.groups.negatives else 1
    if not recipe.groups.positives and all(source.role != "speech" for source in recipe.sources):
        return 0  # Nothing is mixed.
    if kind == "room":
        return int(recipe.mix_of(split).reverb_probability > 0)
    return int(bool(usable["noise"]) or any(source.role == "speech" for source in recipe.sources))


def _by_unit(clips: Iterable[Clip], unit: Callable[[str], str]) -> list[list[Clip]]:
    units = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: clip.order):
        units[unit(clip.group)].append(clip)
    return [units[name] for name in sorted(units)]


def _too_few(
    kind: GroupKind, source: str, needs: Mapping[str, int], wanted: int, found: int, is_pinned: bool, is_joined: bool
) -> str:
    need = max(needs.values())
    why = ", so that samples have negatives" if need > 1 else ""
    other_fix = {
        "speaker": "set groups.negatives to 0" if need > 1 else "take speaker out of splits.disjoint",
        "noise": "take noise out of splits.disjoint",
        "room": "set mix.reverb_probability to 0",
    }
    return (
        f"The splits ({', '.join(needs)}) need {wanted} {kind} groups: {need} each{why}"
        f"{', counting splits.pin, and training pairs, which share a split' if is_pinned else ''}. "
        f"{f'Source {source} has' if source else 'The sources have'} {found}"
        f"{', once groups that hold the same recording are joined' if is_joined else ''}. "
        f"Add {wanted - found} more, use fewer splits in splits.fractions, or {other_fix[kind]}."
    )
