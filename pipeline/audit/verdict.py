"""Proves that datasets are whole, true to their metadata, and free of leaks. Only room_check.py needs the sources."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, combinations, permutations
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from ...common.errors import UserError
from ...common.wording import counted
from ...manifests.clips import Clip
from ...manifests.duplicates.joins import MergedGroups
from ...manifests.duplicates.matching import HASH_DIGITS
from ..dataset.folder import REMIX, Dataset
from ..dataset.provenance.holdings import PAIR_NOISE, Holdings
from ..dataset.provenance.leaks import find_leaks
from ..dataset.provenance.recordings import TABLE, holdings_of
from ..dataset.provenance.verdicts import EVIDENCE, Shared
from .clip_check import check_clips
from .inventory import Inventory, Problem, SplitInventory, Streamer
from .room_check import RoomFindings, check_rooms
from .separation import normalise
from .tied_voices import TieFindings, check_ties

CLOSEST_VOICES = 10
DECLARED = "declared in splits.disjoint"
VOICES_PER_BLOCK = 1024
LIBRIVOX_READERS = frozenset({"librivox", "dns-reader", "m-ailabs"})


class AuditedSplit(NamedTuple):
    """One split of one dataset."""

    inventory: Inventory
    split: str

    @property
    def held(self) -> SplitInventory:
        return self.inventory.splits[self.split]

    @property
    def is_test_set(self) -> bool:
        return self.split in self.inventory.dataset.test_sets

    def name_beside(self, other: "AuditedSplit") -> str:
        return self.split if other.inventory is self.inventory else f"{self.inventory.name}/{self.split}"

    def namespaces(self, kind: str) -> set[str]:
        return {group.partition(":")[0] for group_kind, group in self.held.groups if group_kind == kind}


@dataclass(frozen=True)
class Audit:
    """audit.json, and what `audit --json` writes, are `sound` and these fields."""

    datasets: list[dict[str, Any]]  # As `_summary` gives them.
    problems: list[Problem]
    shared: list[dict[str, Any]]  # Overlaps that a recipe declares, or that lie between official test sets.
    closest_voices: list[dict[str, Any]]  # Two `speakers` of different `splits`, and their `cosine`.
    ties: list[dict[str, Any]]  # As in `TieFindings`.
    unproved: list[str]  # What it could not rule out. These do not fail it.

    @property
    def is_sound(self) -> bool:
        return not self.problems

    def as_json(self, with_folders: bool = True) -> dict[str, Any]:
        """Without folders, it is the same wherever the dataset lies."""
        report = {"sound": self.is_sound, **asdict(self)}
        for summary in () if with_folders else report["datasets"]:
            del summary["folder"]
        return report


def audit_datasets(datasets: Sequence[Dataset], stream: Streamer, clips: Iterable[Clip] = ()) -> Audit:
    """Checks each dataset, and each one's training split against the others' held-out splits.

    A build gives its `clips`, so that sources which its store holds are not read again.
    """
    inventories = [Inventory(dataset, stream) for dataset in datasets]
    for inventory in inventories:
        check_clips(inventory, stream)
    rooms = [_check_rooms(inventory, stream, clips) for inventory in inventories]
    tables = {inventory: table for inventory in inventories if (table := _checked_table(inventory))}
    problems = [problem for inventory in inventories for problem in inventory.problems]
    voices = list(map(check_ties, inventories))
    findings: list[RoomFindings | TieFindings] = [*rooms, *voices]
    problems += (problem for checked in findings for problem in checked.problems)
    merged = MergedGroups(join.groups for dataset in datasets for join in dataset.description.joins)
    pairs = list(_pairs_to_compare(inventories))
    # The shards show all that a dataset's own splits share, but for the noise within pairs.
    compared = [
        *permutations(tables, 2),
        *((inventory, inventory) for inventory, table in tables.items() if table.has_pairs),
    ]
    verdicts = {(first, second): find_leaks([tables[first]], tables[second]) for first, second in compared}
    shared: list[dict[str, Any]] = []
    for first, second in pairs:
        names = [first.name_beside(second), second.name_beside(first)]
        allowed: dict[tuple[str, str], dict[str, None]] = {}
        messages = []
        if first.inventory is second.inventory:
            for kind, group, message in _overlaps(first, second, first.inventory.dataset.merged_groups):
                if reason := _why_allowed(kind, first, second):
                    allowed.setdefault((kind, reason), {})[group] = None
                else:
                    messages.append(message)
        verdict, is_one_dataset = verdicts.get((first.inventory, second.inventory)), first.inventory is second.inventory
        for trained, held in permutations((first, second)) if is_one_dataset else [(first, second)]:
            if verdict and trained.split == trained.inventory.dataset.training_split and held.split in verdict.splits:
                split, labels = verdict.splits[held.split], (trained.name_beside(held), held.name_beside(trained))
                leaks = (leak for leak in split.leaks if leak.by == PAIR_NOISE or not is_one_dataset)
                messages += (message for leak in leaks for message in _describe(leak, *labels))
                for declared in (group for group in split.declared if group.by == PAIR_NOISE or not is_one_dataset):
                    allowed.setdefault((declared.kind, DECLARED), {})[declared.group] = None
        problems += (Problem("overlap", message, first.inventory.name) for message in messages)
        shared += (
            {"splits": names, "kind": kind, "reason": why, "count": len(groups), "examples": [*groups][:5]}
            for (kind, why), groups in allowed.items()
        )
    unproved = [*_unproved(pairs), *dict.fromkeys(statement for checked in findings for statement in checked.unproved)]
    unproved += (doubt for (a, b), verdict in verdicts.items() for doubt in verdict.doubts(a.name, b.name))
    unproved += (
        f"{count:,} samples of {name} have no enrolment, since their speakers have no other speech."
        for inventory in inventories
        for name, split in inventory.splits.items()
        if (count := split.counts["without_enrolment"])
    )
    summaries, ties = list(map(_summary, inventories, rooms)), [tie for checked in voices for tie in checked.ties]
    return Audit(summaries, problems, shared, _closest_voices(pairs, merged), ties, unproved)


def _check_rooms(inventory: Inventory, stream: Streamer, clips: Iterable[Clip]) -> RoomFindings:
    """It trusts the index and the manifests, so not where the dataset has already failed."""
    return RoomFindings() if inventory.problems else check_rooms(inventory.dataset, stream, clips)


def _pairs_to_compare(inventories: Sequence[Inventory]) -> Iterator[tuple[AuditedSplit, AuditedSplit]]:
    for inventory in inventories:
        yield from combinations((AuditedSplit(inventory, name) for name in inventory.splits), 2)
    for trained, other in permutations(inventories, 2):
        if training := trained.dataset.training_split:
            held_out = filter(other.dataset.is_held_out, other.splits)
            yield from ((AuditedSplit(trained, training), AuditedSplit(other, name)) for name in held_out)


def _checked_table(inventory: Inventory) -> Holdings | None:
    """Leaks between datasets are judged by it, so it must list what the shards hold."""
    try:
        holdings = holdings_of(inventory.dataset)
    except UserError as error:
        inventory.problems = inventory.problems or [Problem("records", str(error), inventory.name)]
        return None
    if TABLE in inventory.dataset.description.checksums and not inventory.problems:
        splits = holdings.table["splits"].combine_chunks()
        rows = holdings.table.select(["group", "sha256", "clean_sha256"]).take(splits.value_parent_indices())
        for name, split in inventory.splits.items():
            groups, *hashes = rows.filter(pc.equal(splits.flatten(), name)).to_pydict().values()
            listed = {*groups, *(sha256[:HASH_DIGITS] for sha256 in chain(*hashes))}
            used = {group: group for _, group in split.groups if not group.endswith(":unlabelled")}
            if inventory.dataset.origin(name).description.has_clean_hashes:
                used |= {content: file for (_, content), (file, _) in split.contents.items()}
            for lacking in sorted(used[key] for key in used.keys() - listed)[:1]:
                inventory.problems.append(
                    Problem("index", f"{TABLE} does not give {lacking} to {name}", inventory.name)
                )
    return holdings


def _describe(leak: Shared, trained: str, held_out: str) -> list[str]:
    same = "are the same file" if leak.by == "bytes" else f"hold {EVIDENCE[leak.by]}"
    messages = [f"{original} in {trained} and {copy} in {held_out} {same}" for original, copy in leak.files]
    if leak.files and leak.group != leak.trained_group:
        return messages
    where = f"{trained} and, by {EVIDENCE[leak.by]}, as the {leak.kind} {leak.group} in {held_out}"
    return [f"the {leak.trained_kind} {leak.trained_group} is in {where}", *messages]


def _overlaps(first: AuditedSplit, second: AuditedSplit, merged: MergedGroups) -> Iterator[tuple[str, str, str]]:
    """The kind, the name and a description of each group or file that two splits of one dataset's shards use."""
    first_name, second_name = first.split, second.split
    theirs = {merged(group): (kind, group, key) for (kind, group), key in second.held.groups.items()}
    for (kind, group), key in sorted(first.held.groups.items()):
        if merged(group) in theirs:
            other_kind, other, other_key = theirs[merged(group)]
            if (kind, group) in second.held.groups:
                other_kind, other, other_key = kind, group, second.held.groups[kind, group]
            alias = "" if (other_kind, other) == (kind, group) else f" as the {other_kind} {other}"
            where = f"{first_name} ({_user(key)}) and{alias} in {second_name} ({_user(other_key)})"
            yield kind if kind == other_kind else f"{kind} and {other_kind}", group, f"the {kind} {group} is in {where}"
    for kind, content in sorted(first.held.contents.keys() & second.held.contents.keys()):
        (name, key), (other, other_key) = first.held.contents[kind, content], second.held.contents[kind, content]
        where = f"{name} in {first_name} ({_user(key)}) and {other} in {second_name} ({_user(other_key)})"
        yield "speech file" if kind == "speaker" else f"{kind} file", name, f"{where} are the same file"


def _user(key: str) -> str:
    """What uses a group or a file: a sample, by its key, or a table of stored clips, by its path."""
    return key if key.startswith(REMIX) else f"sample {key}"


def _why_allowed(kind: str, first: AuditedSplit, second: AuditedSplit) -> str | None:
    if first.is_test_set or second.is_test_set:
        return "official test sets are not independent" if first.is_test_set and second.is_test_set else None
    disjoint = second.inventory.dataset.description.recipe.splits.disjoint
    kinds = kind.removesuffix(" file").split(" and ")
    return DECLARED if "speech" not in kinds and not set(kinds) & set(disjoint) else None


def _summary(inventory: Inventory, rooms: RoomFindings) -> dict[str, Any]:
    splits = {
        name: {
            "samples": split.counts["samples"],
            "snr_checked": split.counts["snr_checked"],  # SNRs measured from the shards alone.
            "snr_convolved": rooms.checked[name],  # Those measured by mixing the sources again.
            "groups": {
                kind: sum(group_kind == kind for group_kind, _ in split.groups) for kind in ("speaker", "noise", "room")
            },
        }
        for name, split in inventory.splits.items()
    }
    shards = len(inventory.dataset.description.shards)
    return {"folder": inventory.name, "shards": shards, "splits": splits, "groupings": inventory.cosines.summarise()}


def _closest_voices(pairs: Sequence[tuple[AuditedSplit, AuditedSplit]], merged: MergedGroups) -> list[dict[str, Any]]:
    """By the cosine of mean embeddings, about the mean of both splits' speakers."""
    closest: list[dict[str, Any]] = []
    for first, second in pairs:
        identities = (side.inventory.dataset.encoders_of(side.split).get("speaker") for side in (first, second))
        encoders = {identity and identity.fingerprint for identity in identities}
        voices = first.held.voices, second.held.voices
        if len(encoders) > 1 or None in encoders or not all(voices) or (first.is_test_set and second.is_test_set):
            continue
        names = [list(by_speaker) for by_speaker in voices]
        vectors = normalise(np.stack([vector for by_speaker in voices for vector in by_speaker.values()]))
        ours, theirs = np.split(normalise(vectors - vectors.mean(axis=0)), [len(names[0])])
        merged_names = np.array(list(map(merged, names[0])))
        for start in range(0, len(theirs), VOICES_PER_BLOCK):
            for speaker, cosines in zip(
                names[1][start:], theirs[start : start + VOICES_PER_BLOCK] @ ours.T, strict=False
            ):
                cosines[merged_names == merged(speaker)] = -np.inf
                if np.isfinite(cosines[best := int(cosines.argmax())]):
                    splits = [first.name_beside(second), second.name_beside(first)]
                    closest.append(
                        {
                            "speakers": [names[0][best], speaker],
                            "splits": splits,
                            "cosine": round(float(cosines[best]), 3),
                        }
                    )
    return sorted(closest, key=lambda pair: -pair["cosine"])[:CLOSEST_VOICES]


def _unproved(pairs: Sequence[tuple[AuditedSplit, AuditedSplit]]) -> list[str]:
    """What these splits could share without any id showing it."""
    statements = set()
    for first, second in pairs:
        if first.is_test_set and second.is_test_set:
            continue
        spaces = [side.namespaces("speaker") for side in (first, second)]
        if apart := {frozenset((ours, theirs)) for ours in spaces[0] for theirs in spaces[1] if ours != theirs}:
            statements.add("Speaker ids of different namespaces cannot be compared: one person may have two.")
        for both in apart:
            if both <= LIBRIVOX_READERS:
                statements.add(
                    f"{' and '.join(sorted(both))} both draw on LibriVox and number its readers differently, so "
                    "shared readers are likely. Only their voices can tell: listen to the closest."
                )
        noises = [side.namespaces("noise") for side in (first, second)]
        if any("musan" in ours and "freesound" in theirs for ours, theirs in permutations(noises)):
            statements.add(
                "MUSAN's noises come from Freesound without their ids, so only copy detection compares them."
            )
        for side, other in ((first, second), (second, first)):
            if count := side.held.counts["unlabelled_noise"]:
                statements.add(
                    f"The noise is not named for {counted(count, 'provided sample')} of {side.name_beside(other)}."
                )
    return sorted(statements)
