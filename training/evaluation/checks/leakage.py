"""Refuses to score a run on speakers, noises or rooms that it trained on."""

from collections.abc import Iterator, Mapping, Sequence

from ....common.errors import UserError
from ....common.files import Location
from ....manifests.duplicates.fingerprint_table import FingerprintRow, find_shared
from ....manifests.duplicates.joins import MergedGroups
from ....pipeline.dataset.folder import SPLITS, Dataset
from ...trainer.checkpoint import RunInfo, weights_file
from ...trainer.fingerprints import UNKNOWN, run_fingerprints, split_fingerprints
from ...trainer.opening import trained_groups
from ...trainer.run_folder import FILE, UNRECORDED, train_split_groups
from ..inputs.clips import Splits
from ..inputs.pairing import name_some


def check_leakage(run: Location, info: RunInfo, splits: Splits) -> list[str]:
    """Returns what a reader of the scores should know: sharing that the recipe declares, and gaps in the record."""
    if not (trained_on := trained_groups(run)):
        raise UserError(
            f"{run} has no record of the groups that it trained on, so a leak cannot be ruled out. Put its run "
            f"folder's {SPLITS} beside the weights, or score what `noisemill enhance` makes of it with --estimate."
        )
    if origins := [source for kind, source in trained_on if kind == UNRECORDED]:
        raise UserError(
            f"{run} started from {origins[0]}, which had no record of the groups that it trained on, so a leak cannot "
            "be ruled out. If you know that there is none, score what `noisemill enhance` makes of it with --estimate."
        )
    return _check(str(run), trained_on, run_fingerprints(weights_file(run).parent), info.dataset_fingerprints, splits)


def check_training_data(data: Dataset, splits: Splits) -> None:
    """Refuses now what `check_leakage` would refuse once a run has trained on `data`."""
    _check(
        f"A run on {data.folder}",
        train_split_groups(data),
        split_fingerprints(data, ["train"]),
        data.description.fingerprints,
        splits,
    )


def _check(
    run: str,
    trained_on: Sequence[tuple[str, str]],
    prints: Sequence[FingerprintRow],
    built_from: Mapping[str, str],
    splits: Splits,
) -> list[str]:
    dataset = splits.dataset
    is_same_dataset = built_from == dataset.description.fingerprints
    if is_same_dataset and "train" in splits.chosen:
        raise UserError(f"{run} was trained on the split train of {splits.data}. Choose another --split.")
    # Another dataset may hold the same audio under other names, so a file's hash is one more name of its group.
    files = {content for kind, content in trained_on if kind == FILE}
    copies = [link for link in splits.source_files if link[1] in files]
    unit = MergedGroups([*(join.groups for join in dataset.description.joins), *copies])
    trained_kinds: dict[str, set[str]] = {}
    for kind, group in trained_on:
        trained_kinds.setdefault(unit(group), set()).add(kind)
    if is_same_dataset:  # Its build has compared these, by their waveforms too.
        compared = set(split_fingerprints(dataset, ["train"]))
        prints = [recording for recording in prints if recording not in compared]
    notes = []
    disjoint, groups = set(dataset.description.recipe.splits.disjoint), dataset.groups()
    kinds_of = {group: kind for kind, group in trained_on}
    for split in splits.chosen:
        held, tested = [(kind, group) for kind, group, its_split in groups if its_split == split], []
        if prints and UNKNOWN in (*prints, *(tested := split_fingerprints(dataset, [split]))):
            means = "names and files' hashes" if files and splits.source_files else "names"
            notes.append(f"{run} was checked for leaks by {means} alone, since it or the dataset has no fingerprints.")
        utterances = set()
        for kind, known, group in _copies(prints, kinds_of, tested, {group: kind for kind, group in held}):
            trained_kinds.setdefault(unit(group), set()).add(kinds_of.get(known, kind))
            if kind == "speaker":  # Splits may share a speaker, and never an utterance.
                utterances.add(group)
        shared = [(kind, group) for kind, group in held if unit(group) in trained_kinds]
        # No recipe declares anything for an official test set.
        leaks = [
            f"the {kind} {group}"
            for kind, group in shared
            if split in dataset.test_sets or group in utterances or disjoint & {kind, *trained_kinds[unit(group)]}
        ]
        if leaks:
            raise UserError(
                f"{run} trained on {len(leaks):,} group(s) of the split {split} of {splits.data}, or on their audio "
                f"under other names: {name_some(leaks)}. Its scores there would flatter it. Choose another --split, "
                "or build with --reuse of the dataset that it trained on, which keeps each group in its split."
            )
        if kinds := sorted({f"{kind}s" for kind, _ in shared}):
            notes.append(f"The split {split} shares {' and '.join(kinds)} with training, as its recipe declares.")
    return list(dict.fromkeys(notes))


def _copies(
    trained_on: Sequence[FingerprintRow],
    trained_kinds: Mapping[str, str],
    tested: Sequence[FingerprintRow],
    kinds: Mapping[str, str],
) -> Iterator[tuple[str, str, str]]:
    """For each tested recording that was trained on: its kind, its group in training, and its own."""
    for is_rir in (False, True):
        known = [recording for recording in trained_on if (trained_kinds.get(recording.group) == "room") == is_rir]
        others = [recording for recording in tested if (kinds.get(recording.group) == "room") == is_rir]
        for original, copy in find_shared(known, others, is_rir):
            yield kinds[copy.group], original.group, copy.group
