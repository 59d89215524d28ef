"""Finds one dataset's training recordings in another's held-out splits, whatever their names and encodings."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...manifests.duplicates.fingerprint_table import FINGERPRINTS, Print, find_shared, read_prints
from ...recipes.errors import UserError
from ..dataset.folder import MANIFESTS
from .inventory import Inventory

KINDS = {"speech": "speech", "pairs": "speech", "noise": "noise", "rir": "room"}  # By role.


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


def _prints(inventory: Inventory, splits: Sequence[str]) -> dict[str, dict[Print, list[str]]]:
    """By kind, each with those of these splits that use it."""
    dataset, path = inventory.dataset, f"{MANIFESTS}/{FINGERPRINTS}"
    if path not in dataset.description.checksums:
        return {}
    try:
        prints = read_prints(io.BytesIO(dataset.read_record(path)))
        index = dataset.index(columns=["split", "source", "path", "part"])
    except UserError:  # The inventory has named the damage.
        return {}
    # Speech by recording, since a speaker may be in several splits.
    spoken = {
        (split, f"{source}/{file}" + (f"#{part}" if part else ""))
        for split, source, file, part in zip(*index.to_pydict().values(), strict=True)
    }
    kinds = {source.name: KINDS[source.role] for source in dataset.description.recipe.sources}
    found: dict[str, dict[Print, list[str]]] = defaultdict(dict)
    for own in prints:
        kind = kinds[own.name.partition("/")[0]]
        if kind == "speech":
            using = [split for split in splits if (split, own.name) in spoken]
        else:
            using = [split for split in splits if (kind, own.group) in inventory.splits[split].groups]
        if using and own.fingerprint:
            found[kind][own] = using
    return found
