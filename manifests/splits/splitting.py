"""Gives each split its speakers, noise recordings and rooms, before anything is mixed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...common.errors import UserError
from ...common.wording import counted
from ...recipes.schema import FOLDED_SPLIT, OWN_FOLDERS, GroupKind, Recipe
from ..clips import Clip
from ..duplicates.joins import MergedGroups
from ..recordings import Recordings, SourceRecording
from ..records import Join, Tie
from .folds import assign_folds, kept_of_earlier
from .frozen import LEFT_OUT, FrozenSplit, leave_out_leaks, without_frozen
from .hours import OVER_HOURS, Held, cap_hours
from .pins import check_same, pinned_groups
from .placements import EarlierSplits, Placements, groups_of, settle, settle_earlier
from .strata import KINDS, PIN_TO_MOVE, Assigner, limits_of, need_of, needs_other_voices
from .tying import NEGATIVES, UPSETS, ties_that_leave_no_negative

OFFICIAL = "an official test set holds one of them"


@dataclass(frozen=True)
class Split:
    """All that one split's samples may draw on, in a fixed order. Each list is a group, or groups that were joined."""

    name: str
    speakers: list[list[Clip]]
    noises: list[list[Clip]]
    rooms: list[list[Clip]]
    is_test_set: bool = False
    ties: tuple[Tie, ...] = ()  # Between its speakers, who are then not each other's negatives.

    @property
    def segments(self) -> list[Clip]:
        return [clip for clips in self.speakers for clip in clips]

    @property
    def groups(self) -> dict[GroupKind, list[str]]:
        speakers, noises, rooms = (
            {clip.group for clips in lists for clip in clips} for lists in self.merged_groups.values()
        )
        noises.update(group for clip in self.segments if clip.pair for group in clip.pair.noise_groups)
        return {"speaker": sorted(speakers), "noise": sorted(noises), "room": sorted(rooms)}

    @property
    def merged_groups(self) -> dict[GroupKind, list[list[Clip]]]:
        return {"speaker": self.speakers, "noise": self.noises, "room": self.rooms}


@dataclass(frozen=True)
class Splitting:
    splits: list[Split]
    left_out: dict[str, list[str]]  # The names of usable files that no split has, by reason.
    trimmed_s: float  # Stretches of long recordings that held no speech or fitted no segment.
    hours: dict[str, dict[str, float]]  # Asked for and given, by key of the recipe.
    parted: dict[Tie, str] = field(default_factory=dict)  # The ties that the splits do not keep, and why.


def make_splits(
    clips: Recordings,
    recipe: Recipe,
    joins: Sequence[Join] = (),
    reserved: Collection[str] = (),
    earlier: EarlierSplits | None = None,
    ties: Sequence[Tie] = (),
    emptied: Collection[str] = (),
    frozen: Sequence[FrozenSplit] = (),
    with_pairs: Mapping[str, str] = {},
) -> Splitting:
    """`reserved` are groups that official test sets hold but do not name, and pairs that have their noise.

    `ties` come strongest first. `emptied` are groups that a recipe may name, though all their files were left out.
    The splits that are `frozen` are not made. `with_pairs` are the groups that training pairs hold as noise, and why.
    """
    earlier, merged_group = earlier or EarlierSplits(), MergedGroups(join.groups for join in joins)
    known = {*reserved, *emptied, *_groups(clips), *(group for split in frozen for group in split.groups)}
    check_same(recipe, known)
    if frozen:
        return _beside_frozen(frozen, clips, recipe, joins, reserved, earlier, ties, known, with_pairs)
    test_sets = _test_sets(clips["speaker"], recipe, merged_group)
    tested = {*earlier.tested, *(group for split in test_sets for groups in split.groups.values() for group in groups)}
    usable, left_out = _usable(clips, tested, reserved, merged_group)
    official = {merged_group(group): group for group in sorted({*tested, *reserved}, reverse=True)}
    barred = {group for group in known - _groups(usable) if merged_group(group) in official} if official else set()
    held_out = {
        group: group if group in tested or group in reserved else official[merged_group(group)] for group in barred
    }
    pinned = pinned_groups(recipe, clips, known, held_out, joins)

    if not recipe.splits.names or (test_sets and _has_nothing_to_mix(usable, recipe)):
        mixed = Splitting([], {}, 0.0, {})
    else:
        try:
            mixed = _mixed_splits(usable, recipe, joins, pinned, earlier, with_pairs, ties, kept=ties)
        except UserError:
            if not ties:
                raise
            # Ties can upset a reused dataset's folds, or leave a split short of noise. A guess must not stop a build.
            mixed = _mixed_splits(usable, recipe, joins, pinned, earlier, with_pairs, ties, kept=())
    whole = replace(mixed, splits=[*mixed.splits, *test_sets], left_out=left_out | mixed.left_out)
    return _with_ties(whole, ties, held_out, recipe) if ties else whole


def _has_nothing_to_mix(clips: Recordings, recipe: Recipe) -> bool:
    return not clips["speaker"] and all(source.role != "speech" for source in recipe.sources)


def _beside_frozen(
    frozen: Sequence[FrozenSplit],
    clips: Recordings,
    recipe: Recipe,
    joins: Sequence[Join],
    reserved: Collection[str],
    earlier: EarlierSplits,
    ties: Sequence[Tie],
    known: Collection[str],
    with_pairs: Mapping[str, str],
) -> Splitting:
    """The other splits, of what does not leak into those."""
    pinned, left_out = pinned_groups(recipe, clips, known, {}, joins), []
    for split in frozen:
        clips, names = leave_out_leaks(clips, split, joins, ties, pinned)
        left_out += names
    taken = recipe.splits.names if _has_nothing_to_mix(clips, recipe) else [split.name for split in frozen]
    others = without_frozen(recipe, taken)
    try:
        splitting = make_splits(clips, others, joins, reserved, earlier, ties, known, with_pairs=with_pairs)
    except UserError as error:
        held = " and ".join(split.name for split in frozen)
        raise UserError(f"{error} The other splits cannot use what would leak into the frozen {held}.") from None
    merged_group, parted = MergedGroups(join.groups for join in joins), dict[Tie, str]()
    for split in frozen:
        barred = set(map(merged_group, split.groups))
        crossing = (tie for tie in ties if sum(merged_group(group) in barred for group in tie.groups) == 1)
        parted |= dict.fromkeys(crossing, f"only one of them is in the frozen split {split.name}")
    return replace(splitting, left_out=splitting.left_out | {LEFT_OUT: left_out}, parted=splitting.parted | parted)


def _groups(clips: Recordings) -> set[str]:
    return {group for kind_clips in clips.values() for clip in kind_clips for group in groups_of(clip)}


def _mixed_splits(
    usable: Recordings,
    recipe: Recipe,
    joins: Sequence[Join],
    pinned: Mapping[str, str],
    earlier: EarlierSplits,
    with_pairs: Mapping[str, str],
    ties: Sequence[Tie],
    kept: Sequence[Tie],
) -> Splitting:
    """Tries to keep the ties in `kept`. Its `parted` has, for every tie, the reason to give if that is parted."""
    placements = Placements(joins)
    settle(usable, recipe, pinned, placements, with_pairs)
    fractions, refused, tested_recordings = recipe.splits.shares, {}, {}
    if folds := recipe.splits.folds:
        folding = assign_folds(usable, recipe, folds, placements, kept)
        earlier, refused = kept_of_earlier(earlier, folding, folds), folding.refused
        for (_, group), fold in folding.groups.items():
            if fold == folds.test:
                placements.place(group, FOLDED_SPLIT, "of splits.folds")
        tested_recordings = {name: FOLDED_SPLIT for name, fold in folding.recordings.items() if fold == folds.test}
        rest = 1 - fractions.pop(FOLDED_SPLIT)
        fractions = {name: fraction / rest for name, fraction in fractions.items()}
    recordings = settle_earlier(usable, recipe, earlier, pinned, placements) | tested_recordings
    causes = {tie: list(map(placements.cause_of, tie.groups)) for tie in ties}
    placed = {tie: ", and ".join(filter(None, tie_causes)) for tie, tie_causes in causes.items()}

    assigner = Assigner(recipe, usable, placements, fractions, kept)
    assigned = {kind: _assign_kind(kind, assigner, recordings) for kind in KINDS}
    reasons = {
        tie: refused.get(tie)
        or (placed[tie] if all(tie_causes) else assigner.refused.get(tie) or placed[tie] or UPSETS)
        for tie, tie_causes in causes.items()
    }
    held: Held = {kind: {name: [*files] for name, files in assigned[kind].items()} for kind in KINDS}
    held["speaker"], too_short, trimmed = _cut_speech(assigned["speaker"], recipe)
    hours, over_hours = cap_hours(held, recipe, earlier.keys)

    splits = []
    for name in recipe.splits.names:
        speakers, rooms, noises = (by_merged_group(held[kind][name], placements.merged_group) for kind in KINDS)
        splits.append(Split(name, speakers, noises, rooms))
    for split in splits:
        for kind, groups in split.merged_groups.items():
            if len(groups) < (need := need_of(kind, split.name, usable, recipe)):
                raise UserError(
                    f"Split {split.name} needs {counted(need, f'{kind} group')} and gets {len(groups)}. "
                    "Add some, pin fewer "
                    "elsewhere, allow it more hours or shorter clips, or use fewer splits in splits.fractions."
                    + (PIN_TO_MOVE.format(split.name) if placements.keeps_earlier else "")
                )
    left_out = {"too_short": too_short, OVER_HOURS: over_hours}
    return Splitting(splits, left_out, trimmed / recipe.sample_rate, hours, reasons)


def _cut_speech(
    speech: Mapping[str, Sequence[SourceRecording]], recipe: Recipe
) -> tuple[dict[str, list[Clip]], list[str], int]:
    """Each split's segments, the files too short for their split, and the samples trimmed."""
    segments, too_short, trimmed = {name: list[Clip]() for name in speech}, [], 0
    for name, files in speech.items():
        limits, copies = limits_of(name, recipe), recipe.mix_of(name).copies
        for file in files:
            if cut := file.segments(limits):
                segments[name] += [segment.with_copies(1 if file.pair else copies) for segment in cut]
                trimmed += file.num_samples - (file.num_dropped(limits) if file.dropped else 0)
            else:
                too_short.append(file.name)
        trimmed -= sum(clip.num_samples for clip in segments[name])
    return segments, too_short, trimmed


def _with_ties(splitting: Splitting, ties: Sequence[Tie], held_out: Collection[str], recipe: Recipe) -> Splitting:
    """Gives each split its ties, and keeps the reasons of only those that are parted."""
    splits_of = defaultdict(set)
    for split in splitting.splits:
        for group in split.groups["speaker"]:
            splits_of[group].add(split.name)
    official, parted = {split.name for split in splitting.splits if split.is_test_set}, {}
    for tie in ties:
        first, second = (splits_of[group] for group in tie.groups)
        is_official = bool(official & (first | second)) or any(group in held_out for group in tie.groups)
        if first and second and len(first | second) > 1:
            shared = "" if "speaker" in recipe.splits.disjoint else "splits.disjoint lets splits share speakers"
            parted[tie] = OFFICIAL if is_official else shared or splitting.parted[tie]
        elif is_official and (first | second) - official:  # A reserved speaker is in no split.
            parted[tie] = OFFICIAL
    splits = []
    for split in splitting.splits:
        inside = [tie for tie in ties if all(split.name in splits_of[group] for group in tie.groups)]
        has_negatives = needs_other_voices(split.name, recipe) and not split.is_test_set
        undone = dict.fromkeys(ties_that_leave_no_negative(split.speakers, inside) if has_negatives else (), NEGATIVES)
        splits.append(replace(split, ties=tuple(tie for tie in inside if tie not in undone)))
        parted |= undone
    return replace(splitting, splits=splits, parted={tie: parted[tie] for tie in ties if tie in parted})


def _test_sets(speech: Sequence[Clip], recipe: Recipe, merged_group: MergedGroups) -> list[Split]:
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
    return [
        Split(name, by_merged_group(by_name[name], merged_group), [], [], is_test_set=True) for name in sorted(by_name)
    ]


def _usable(
    clips: Recordings, tested: Collection[str], reserved: Collection[str], merged_group: MergedGroups
) -> tuple[Recordings, dict[str, list[str]]]:
    """The clips that mixed splits may use, in a fixed order, and the names of the others by reason."""
    barred_to_pairs = set(map(merged_group, tested))
    barred = barred_to_pairs | set(map(merged_group, reserved))
    usable: dict[GroupKind, list[SourceRecording]] = {kind: [] for kind in KINDS}
    left_out = defaultdict(list)
    for kind in KINDS:
        seen = set()
        for clip in sorted(clips[kind], key=lambda clip: clip.order):
            if clip.pair and clip.pair.test_set:
                continue
            groups = map(merged_group, groups_of(clip))
            if clip.name in reserved or not (barred_to_pairs if clip.pair else barred).isdisjoint(groups):
                left_out["in_test_set"].append(clip.name)
            elif clip.pair and clip.reference is None:
                raise UserError(f"{clip.name} has no clean reference, so it cannot train. Put it in a test set.")
            elif kind != "speaker" and (merged_group(clip.group), clip.sha256, clip.segment) in seen:
                left_out["duplicate"].append(clip.name)
            else:
                usable[kind].append(clip)
                if kind != "speaker":
                    seen.add((merged_group(clip.group), clip.sha256, clip.segment))
    return usable, {reason: list(dict.fromkeys(names)) for reason, names in left_out.items()}  # A noise may be pieces.


def _assign_kind(
    kind: GroupKind, assigner: Assigner, recordings: Mapping[str, str]
) -> dict[str, list[SourceRecording]]:
    recipe, placements = assigner.recipe, assigner.placements
    names, is_disjoint = recipe.splits.names, kind in recipe.splits.disjoint
    if kind != "speaker" and not is_disjoint:
        clips = assigner.usable[kind]
        return {name: [clip for clip in clips if placements.split_of(clip.group) in (None, name)] for name in names}

    members, settled = assigner.members(kind), {}
    for merged, clip in members:
        if name := recordings.get(clip.name) or placements.split_of(clip.group):
            settled[merged] = name
    folded = {merged: name for merged, name in settled.items() if name not in assigner.fractions}
    others = [member for member in members if member[0] not in folded] if folded else members
    split_of = assigner.assign(kind, others, settled)

    held: dict[str, list[SourceRecording]] = {name: [] for name in names}
    for merged, clip in members:
        # A source that serves only the test split has no hours in any other, and so loses these again.
        held[name := split_of.get(merged, names[0])].append(clip)
        if is_disjoint:
            placements.place(clip.group, name, "it was assigned there")
    return held


def by_merged_group(clips: Iterable[Clip], merged_group: Callable[[str], str]) -> list[list[Clip]]:
    by_group = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: clip.order):
        by_group[merged_group(clip.group)].append(clip)
    return [by_group[name] for name in sorted(by_group)]
