"""Whether a model that was trained on one dataset may be scored on another. In doubt, the answer is never yes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ....manifests.duplicates.matching import PROOFS, RecordingEntry, match
from ..folder import Dataset
from .recordings import recordings_to_match

YES, UNPROVED, NO = ANSWERS = "yes", "unproved", "no"
Group = tuple[str, str]  # Its kind and its name.


class GroupPair(NamedTuple):
    """A group of the dataset that is trained on, and one of the other that is or may be the same."""

    trained: str
    scored: str
    is_certain: bool


@dataclass(frozen=True)
class Side:
    dataset: Dataset
    groups: Sequence[tuple[str, str, str]]  # Kind, group and split.
    unmatched: Sequence[RecordingEntry]  # Neither their bytes nor their fingerprints are found in the other dataset.
    has_fingerprints: bool


class Overlap:
    """What two datasets have in common, by names, bytes and fingerprints. It reads no shard."""

    def __init__(self, old: Dataset, new: Dataset) -> None:
        before, after = recordings_to_match(old, new)
        self.links, self.matches = match(before, after)
        self._proofs = [link for link in self.links if link.by in PROOFS]
        self.old = _side(old, before, (link.old for link in self._proofs))
        self.new = _side(new, after, (link.new for link in self._proofs))

    def old_model_on_new(self) -> dict[str, Any]:
        """Under `splits`, each held-out split's `answer`, `leaks`, `doubts` and `notes`. `answer` is the worst."""
        pairs = [GroupPair(pair.old, pair.new, pair.by != "path") for pair in self.matches]
        return _judge(self.old, self.new, pairs, ((link.old, link.new) for link in self._proofs))

    def new_model_on_old(self) -> dict[str, Any]:
        pairs = [GroupPair(pair.new, pair.old, pair.by != "path") for pair in self.matches]
        return _judge(self.new, self.old, pairs, ((link.new, link.old) for link in self._proofs))


def _side(dataset: Dataset, recordings: Sequence[RecordingEntry], matched: Iterable[RecordingEntry]) -> Side:
    known = set(map(id, matched))
    unmatched = [recording for recording in recordings if id(recording) not in known]
    return Side(dataset, dataset.groups(), unmatched, any(recording.fingerprint for recording in recordings))


def _judge(
    trained: Side, scored: Side, pairs: Sequence[GroupPair], copies: Iterable[tuple[RecordingEntry, RecordingEntry]]
) -> dict[str, Any]:
    """`copies` are the recordings that both hold, each as the trained dataset has it and as the scored one has."""
    pairs, training = [*pairs, *_namesakes(trained, scored)], trained.dataset.training_split
    trained_on = [copy for original, copy in copies if training in original.splits and copy.kind == "speaker"]
    certain = _trained_kinds(trained, scored, [pair for pair in pairs if pair.is_certain])
    possible = _trained_kinds(trained, scored, [pair for pair in pairs if not pair.is_certain])
    held_out = [split for split in scored.dataset.splits if training and scored.dataset.is_held_out(split)]
    splits = {split: _judge_split(trained, scored, split, certain, possible, trained_on) for split in held_out}
    worst = max((verdict["answer"] for verdict in splits.values()), key=ANSWERS.index, default=None)
    return {"answer": worst, "splits": splits}


def _namesakes(trained: Side, scored: Side) -> Iterator[GroupPair]:
    """The same name counts, as it does for `evaluate`. So may the same id in a source that seems renamed."""
    spaces = [{group.partition(":")[0] for _, group, _ in side.groups} for side in (trained, scored)]
    by_id = defaultdict(list)
    for kind, group, _ in trained.groups:
        space, _, group_id = group.partition(":")
        if space not in spaces[1]:
            by_id[kind, group_id].append(group)
    # Groups that are known by their audio have no need of a guess.
    unmatched = {recording.group for recording in scored.unmatched}
    for kind, group, _ in scored.groups:
        yield GroupPair(group, group, True)
        space, _, group_id = group.partition(":")
        if space not in spaces[0] and group in unmatched:
            yield from (GroupPair(other, group, False) for other in by_id.get((kind, group_id), ()))
    # A join may name a group that is in no split.
    yield from (GroupPair(group, group, True) for join in scored.dataset.description.joins for group in join.groups)


def _trained_kinds(trained: Side, scored: Side, pairs: Sequence[GroupPair]) -> dict[str, set[str]]:
    """For each unit of the scored dataset, the kinds of group as which it is trained on."""
    in_training, training = defaultdict(set), trained.dataset.training_split
    for kind, group, split in trained.groups:
        if split == training:
            in_training[trained.dataset.merged_groups(group)].add(kind)
    kinds: dict[str, set[str]] = defaultdict(set)
    for pair in pairs:
        kinds[scored.dataset.merged_groups(pair.scored)] |= in_training.get(
            trained.dataset.merged_groups(pair.trained), set()
        )
    return kinds


def _judge_split(
    trained: Side,
    scored: Side,
    split: str,
    certain: dict[str, set[str]],
    possible: dict[str, set[str]],
    trained_on: Sequence[RecordingEntry],
) -> dict[str, Any]:
    dataset = scored.dataset
    held = [(kind, group) for kind, group, group_split in scored.groups if group_split == split]
    disjoint = set(dataset.description.recipe.splits.disjoint)

    def forbidden(trained_kinds: dict[str, set[str]]) -> set[Group]:
        """A recipe may let splits share a kind of group, but not an official test set."""
        shared = ((kind, group, trained_kinds.get(dataset.merged_groups(group))) for kind, group in held)
        is_official = split in dataset.test_sets
        return {(kind, group) for kind, group, kinds in shared if kinds and (is_official or disjoint & {kind, *kinds})}

    # Splits may share a speaker, and never an utterance.
    leaks = forbidden(certain) | {recording[:2] for recording in trained_on if split in recording.splits}
    doubts = []
    if suspects := forbidden(possible) - leaks:
        doubts.append(f"{len(suspects):,} group(s), such as {min(suspects)[1]}, are named like those of training.")
    if not (trained.has_fingerprints and scored.has_fingerprints) and (
        _families(trained, trained.dataset.training_split) & _families(scored, split)
    ):
        doubts.append("Each has files that the other lacks, and without fingerprints they may be the same recordings.")
    declared = {kind for kind, group in set(held) - leaks if certain.get(dataset.merged_groups(group))}
    notes = [f"It shares {kind}s with training, as its recipe declares." for kind in sorted(declared)]
    return {
        "answer": NO if leaks else UNPROVED if doubts else YES,
        "leaks": [{"kind": kind, "group": group} for kind, group in sorted(leaks)],
        "doubts": doubts,
        "notes": notes + _parted_voices(dataset, {group for _, group in set(held) - leaks}, certain),
    }


def _families(side: Side, split: str | None) -> set[bool]:
    """Of the split's unmatched files: whether they are RIRs. Speech may come back as noise, and neither as an RIR."""
    has_pairs = any(source.role == "pairs" for source in side.dataset.description.recipe.sources)
    return {
        recording.kind == "room"
        for recording in side.unmatched
        if split in recording.splits
        and (recording.name or not (has_pairs and recording.kind == "noise"))  # A pair's noise is no file.
    }


def _parted_voices(dataset: Dataset, held: set[str], certain: dict[str, set[str]]) -> list[str]:
    voices = dataset.description.voices
    return [
        f"The voice of {speaker} is like that of {other}, which is in training."
        for tie in (voices.ties if voices else ())
        for speaker, other in (tie.groups, tie.groups[::-1])
        if speaker in held
        and not certain.get(dataset.merged_groups(speaker))
        and certain.get(dataset.merged_groups(other))
    ]
