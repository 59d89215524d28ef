"""Finds one dataset's training recordings in another's held-out splits, whatever their names and encodings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...common.errors import UserError
from ...manifests.duplicates.fingerprint_table import FINGERPRINTS, FingerprintRow, find_shared
from ..dataset.folder import MANIFESTS
from ..dataset.provenance.recordings import recordings_of
from .inventory import Inventory


class SharedRecording(NamedTuple):
    kind: str  # speech, noise or room
    trained: str  # Its name on each side.
    held_out: str
    split: str


def find_shared_recordings(
    trained: Inventory, training: str, other: Inventory, held_out: Sequence[str]
) -> list[SharedRecording] | None:
    """None if either has no fingerprints."""
    ours, theirs = _prints(trained, [training]), _prints(other, held_out)
    if not (ours and theirs):
        return None
    return sorted(
        {
            SharedRecording(kind, first.name, second.name, split)
            for kind in ours.keys() & theirs.keys()
            for first, second in find_shared(list(ours[kind]), list(theirs[kind]), is_rir=kind == "room")
            for split in theirs[kind][second]
        }
    )


def _prints(inventory: Inventory, splits: Sequence[str]) -> dict[str, dict[FingerprintRow, list[str]]]:
    """By kind, each with those of these splits that use it."""
    if f"{MANIFESTS}/{FINGERPRINTS}" not in inventory.dataset.description.checksums:  # A cache proves nothing.
        return {}
    try:
        recordings = recordings_of(inventory.dataset)
    except UserError:  # The inventory has named the damage.
        return {}
    by_kind: dict[str, dict[FingerprintRow, list[str]]] = defaultdict(dict)
    for recording in recordings:
        using = [
            split for split in splits if split in recording.splits and recording[:2] in inventory.splits[split].groups
        ]
        if using and recording.fingerprint:
            by_kind["speech" if recording.kind == "speaker" else recording.kind][
                FingerprintRow(recording.name, recording.group, recording.fingerprint)
            ] = using
    return by_kind
