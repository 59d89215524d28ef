"""Refuses to score a run on speakers, noises or rooms that it trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...manifests.joins import Units
from ...pipeline.dataset import SPLITS, Dataset
from ...recipes.errors import UserError
from ..checkpoint import RunInfo, weights_file
from ..run_folder import FILE, UNRECORDED, heard_groups, trained_groups
from .clips import Splits
from .pairing import name_some


def check_leakage(run: Path, info: RunInfo, splits: Splits) -> list[str]:
    """Returns what a reader of the scores should know: sharing that the recipe declares, and gaps in the record."""
    if not (heard := trained_groups(weights_file(run).parent)):
        raise UserError(
            f"{run} has no record of the groups that it trained on, so a leak cannot be ruled out. Put its run "
            f"folder's {SPLITS} beside the weights, or score what `noisemill enhance` makes of it with --estimate."
        )
    return _check(str(run), heard, info.dataset_fingerprints, splits)


def check_training_data(data: Dataset, splits: Splits) -> None:
    """Refuses now what `check_leakage` would refuse once a run has trained on `data`."""
    _check(f"A run on {data.folder}", heard_groups(data), data.description["fingerprints"], splits)


def _check(run: str, heard: Sequence[tuple[str, str]], fingerprints: Mapping[str, str], splits: Splits) -> list[str]:
    dataset = splits.dataset
    is_own = fingerprints == dataset.description["fingerprints"]
    if is_own and "train" in splits.chosen:
        raise UserError(f"{run} was trained on the split train of {splits.data}. Choose another --split.")
    # Another dataset may hold the same audio under other names, so a file's hash is one more name of its group.
    files = {content for kind, content in heard if kind == FILE}
    copies = [] if is_own else [link for link in splits.source_files if link[1] in files]
    unit = Units([*(join["groups"] for join in dataset.description.get("joins", ())), *copies])
    kinds_heard: dict[str, set[str]] = {}
    for kind, group in heard:
        kinds_heard.setdefault(unit(group), set()).add(kind)
    notes = [
        f"{run} started from {source}, whose training groups are unknown and were not checked."
        for kind, source in heard
        if kind == UNRECORDED
    ]
    if not is_own and not (files and splits.source_files):
        notes.append(f"{run} was checked for leaks by names alone, since it or the dataset has no record of files.")
    disjoint, groups = set(dataset.description["recipe"]["splits"]["disjoint"]), dataset.groups()
    for split in splits.chosen:
        shared = [(kind, group) for kind, group, own in groups if own == split and unit(group) in kinds_heard]
        # No recipe declares anything for an official test set.
        leaks = [
            f"the {kind} {group}"
            for kind, group in shared
            if split in dataset.test_sets or disjoint & {kind, *kinds_heard[unit(group)]}
        ]
        if leaks:
            raise UserError(
                f"{run} trained on {len(leaks):,} group(s) of the split {split} of {splits.data}, or on their audio "
                f"under other names: {name_some(leaks)}. Its scores there would flatter it. Choose another --split, "
                "or build with --reuse of the dataset that it trained on, which keeps each group in its split."
            )
        if kinds := sorted({f"{kind}s" for kind, _ in shared}):
            notes.append(f"The split {split} shares {' and '.join(kinds)} with training, as its recipe declares.")
    return notes
