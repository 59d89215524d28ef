"""Carries splits from one version of a corpus to the next: where each group was, what moved, and what is absent.

Each version hands on the groups that it lacks, so the next needs only the one before it. Formats 1 and 2 kept none.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ...recipes.corpora.identity import plain_spelling
from ...recipes.folds import Folds
from ...recipes.schema import Recipe
from ..duplicates.matching import PROOFS, Group, GroupMatch, RecordingEntry, match
from ..recordings import Recordings
from ..records import Move
from ..scan_cache import ScanCache
from .frozen import FrozenSplit
from .placements import EarlierSplits, PreviousAssignment
from .splitting import Split

# A copy with fewer of a recording's peaks than this is only a part of it, and the rest must be remembered.
WHOLE_COPY_SHARE = 0.8
PINNED, OFFICIAL, SHARED = "of splits.pin", "an official test set holds it", "splits.disjoint lets it be in any split"


class Lineage:
    def __init__(
        self,
        held: Sequence[RecordingEntry],
        absent: Sequence[RecordingEntry],
        folds: Folds | None,
        clips: Recordings,
        scans: ScanCache,
        recipe: Recipe,
        frozen: Mapping[str, Collection[str]] = {},
    ) -> None:
        """The first three are the reused dataset's. `clips` are all of today's, also those that are left out.

        `frozen` has each split that is to be copied, with the kinds of group that it shares with no other.
        """
        self._held, self._absent, self._frozen = held, absent, frozen
        self._known = known = [*_in_previous_splits(held, absent), *absent]
        self._folds, self._pins, self._disjoint = folds, recipe.splits.pin, recipe.splits.disjoint
        self._shares_speakers = "speaker" not in recipe.splits.disjoint
        # Another fold is meant to have other splits.
        self._is_other_fold = bool(folds and recipe.splits.folds and folds != recipe.splits.folds)
        self._links, self._matches = match(known, list(_recordings(clips, scans)))
        official = {recording[:2] for recording in known if recording.is_official}
        self._tested = {pair.new for pair in self._matches if (pair.old_kind, pair.old) in official}
        assignments = dict.fromkeys(self._find_assignments(official))
        self._assignments = [previous for previous in assignments if previous.split not in frozen]

    def _find_assignments(self, official: Collection[Group]) -> Iterator[PreviousAssignment]:
        for pair in self._matches:
            # A noise or a room that the splits shared may go to any of them.
            was_shared = pair.old_kind != "speaker" and len(pair.old_splits) > 1
            goes_by_recording = pair.kind == "speaker" and self._shares_speakers
            if not (was_shared or goes_by_recording or (pair.old_kind, pair.old) in official):
                renamed = (pair.old, pair.files) if pair.old != pair.new else ("", ())
                yield from (PreviousAssignment(pair.kind, pair.new, split, *renamed) for split in pair.old_splits)
        for old, new, _ in self._links if self._shares_speakers else ():
            if new.kind == "speaker" and len(old.splits) == 1 and not old.is_official:
                was_called = old.group if old.group != new.group else ""
                yield PreviousAssignment(new.kind, new.group, old.splits[0], was_called, (old.name, new.name), new.name)

    def earlier_splits(self, keys: Collection[str]) -> EarlierSplits:
        return EarlierSplits(self._assignments, self._tested, keys, self._folds)

    def frozen_splits(self) -> list[FrozenSplit]:
        return [self._frozen_split(name, kinds) for name, kinds in self._frozen.items()]

    def _frozen_split(self, name: str, kinds: Collection[str]) -> FrozenSplit:
        held = [recording for recording in self._held if name in recording.splits]
        groups = {recording[:2] for recording in (*held, *self._absent) if name in recording.splits}
        split = FrozenSplit(name, any(old.is_official for old in held), {(old.name, old.sha256) for old in held})
        # Its names too, whatever they stand for today: groups are audited by name, and a sample's key is of its file's.
        split.groups.update(old.group for old in held if old.kind in kinds)
        split.recordings.update(old.name for old in held if old.kind == "speaker" and old.name)
        for pair in self._matches:
            if (pair.old_kind, pair.old) in groups and (pair.old_kind in kinds or pair.kind in kinds):
                split.groups.add(pair.new)
                if pair.by in PROOFS:
                    split.heirs.add((pair.old, pair.new))
        split.recordings.update(
            new.name for old, new, _ in self._links if name in old.splits and "speaker" in (old.kind, new.kind)
        )
        return split

    def moves(self, splits: Sequence[Split]) -> list[Move]:
        """Those that the recipe asks for: splitting has refused any other."""
        places = _places(splits)
        left: dict[tuple[str, str, str, str], set[str]] = defaultdict(set)
        for previous in () if self._is_other_fold else self._assignments:
            if (now := places.get((previous.kind, previous.recording or previous.group))) and previous.split not in now:
                left[previous.kind, previous.group, previous.was_called or previous.group, now[0]].add(previous.split)
        reasons = {split.name: PINNED if self._pins.get(split.name) else SHARED for split in splits}
        reasons |= {split.name: OFFICIAL for split in splits if split.is_test_set}
        return [
            Move(kind, group, was_called, tuple(sorted(before)), after, reasons[after])
            for (kind, group, was_called, after), before in sorted(left.items())
        ]

    def absent(self, splits: Sequence[Split]) -> list[RecordingEntry]:
        """What earlier versions had and these splits have not, so that the next version knows it again."""
        places, official = _places(splits), {split.name for split in splits if split.is_test_set}
        held = {
            old.sha256
            for old, new, by in self._links
            if by in PROOFS
            and (new.kind, new.name) in places
            and len(new.fingerprint) >= WHOLE_COPY_SHARE * len(old.fingerprint)
        }
        heirs: dict[Group, GroupMatch] = {}
        for pair in self._matches:
            if (pair.kind, pair.new) in places and (pair.old == pair.new or (pair.old_kind, pair.old) not in heirs):
                heirs[pair.old_kind, pair.old] = pair
        moved = {(move.kind, move.group) for move in self.moves(splits)}
        taken = {plain_spelling(group) for split in splits for groups in split.groups.values() for group in groups}
        is_taken = {group: plain_spelling(group) in taken for group in {recording.group for recording in self._known}}

        copied = {old for old in self._held if self._frozen.keys() >= set(old.splits)} if self._frozen else set()

        absent = []
        for old in self._known:
            if old in copied or (self._is_other_fold and not old.is_official):
                continue
            group = old.group
            if heir := heirs.get(old[:2]):  # What it has lost follows it, to another name or another split.
                group, now = heir.new, places[heir.kind, heir.new]
                has_moved = (heir.kind, heir.new) in moved
                if heir.kind not in ("speaker", *self._disjoint) and len(old.splits) == 1 and not has_moved:
                    absent.append(RecordingEntry(heir.kind, heir.new, old.splits))  # It is only lent to the others.
                elif has_moved or not (heir.kind == "speaker" and self._shares_speakers):
                    old = old._replace(splits=now, is_official=official.issuperset(now))
            elif is_taken[group]:
                group = f"{group} (once in {', '.join(old.splits)})"
            if old.name and old.sha256 not in held:
                absent.append(old._replace(group=group))
            if not is_taken[old.group]:
                absent.append(RecordingEntry(old.kind, old.group, old.splits, old.is_official))
        return sorted(set(absent))


def _in_previous_splits(held: Sequence[RecordingEntry], absent: Sequence[RecordingEntry]) -> Iterator[RecordingEntry]:
    """A noise or a room that the splits share counts as of the split that had it before they did."""
    before = {old[:2]: old.splits for old in absent if old.kind != "speaker" and len(old.splits) == 1}
    return (old._replace(splits=before.get(old[:2], old.splits)) if len(old.splits) > 1 else old for old in held)


def _recordings(clips: Recordings, scans: ScanCache) -> Iterator[RecordingEntry]:
    for kind, kind_clips in clips.items():
        for clip in kind_clips:
            yield RecordingEntry(kind, clip.group, (), False, name := clip.name, clip.sha256, scans[name].fingerprint)
    noises = {group for clip in clips["speaker"] if clip.pair for group in clip.pair.noise_groups}
    yield from (RecordingEntry("noise", group) for group in sorted(noises - {clip.group for clip in clips["noise"]}))


def _places(splits: Sequence[Split]) -> dict[tuple[str, str], tuple[str, ...]]:
    """The splits of each group and of each recording, by its kind and its name."""
    places: dict[tuple[str, str], tuple[str, ...]] = {}
    for split in sorted(splits, key=lambda split: split.name):
        for kind, groups in split.groups.items():
            for name in {*groups, *(clip.name for clips in split.merged_groups[kind] for clip in clips)}:
                places[kind, name] = (*places.get((kind, name), ()), split.name)
    return places
