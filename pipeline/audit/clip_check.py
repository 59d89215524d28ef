"""Checks the clips that a remixable dataset stores: that they are whole, and that each belongs to its split."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...common.errors import UserError
from ...common.files import Location
from ...manifests.clips import Clip
from ..dataset.folder import SPLITS
from ..dataset.records.description import StoredFile
from ..dataset.remixing.pcm_blocks import BLOCK, StoredAudio, count_blocks, hash_blocks
from ..dataset.remixing.stored_clips import ClipTable, table_path
from ..samples.metadata import CONTENT_DIGITS
from .inventory import Inventory, Problem, Streamer


class _Listed(NamedTuple):
    """What the tables claim of a stretch of a file."""

    first_block: int
    num_blocks: int
    audio_hash: str
    name: str


def check_clips(inventory: Inventory, stream: Streamer) -> None:
    """Adds to the inventory's problems. Each split gains its clips' groups and contents, for the search for leaks."""
    dataset, entries = inventory.dataset, inventory.dataset.description.remix_files
    if not entries:
        return
    listed: dict[str, set[_Listed]] = defaultdict(set)
    first_contents: dict[str, str] = {}
    try:
        declared = set(dataset.groups())
        tables = [ClipTable(dataset, name) for name in dataset.remixed_splits]
    except UserError as error:
        if not inventory.problems:  # Or else it has named the damage.
            inventory.problems.append(Problem("clips", str(error), inventory.name))
        return
    for table in tables:
        path, held = table_path(table.name), inventory.splits[table.name]
        faults = list(_missing_speech(table, inventory))
        for row, (kind, file) in enumerate(
            zip(*table.table.select(["kind", "file"]).to_pydict().values(), strict=True)
        ):
            clip = table.clip(row)
            audio = clip.audio
            assert isinstance(audio, StoredAudio)
            listed[file].add(_Listed(audio.first_block, count_blocks(clip.num_samples), audio.audio_hash, clip.name))
            for group in clip.pair.noise_groups if clip.pair else (clip.group,):
                held.groups.setdefault((kind, group), path)
                if (kind, group, table.name) not in declared:
                    faults.append(f"{clip.name} is of the {kind} {group}, which {SPLITS} does not give to {table.name}")
            # Clips with the same audio count as one file, whatever their labels say.
            content = clip.sha256[:CONTENT_DIGITS]
            for content_hash in (content, first_contents.setdefault(audio.audio_hash, content)):
                held.contents.setdefault((kind, content_hash), (clip.name, path))
            faults += _foreign_samples(clip, table.keys[row].as_py(), table.name, inventory)
        inventory.problems += (Problem("clips", fault, inventory.name, path) for fault in faults)
    files = [(dataset.folder.resolve() / entry.path, entry, sorted(listed.pop(entry.path, ()))) for entry in entries]
    for entry, faults in zip(entries, stream(_inspect_file, files, "Auditing the clips"), strict=True):
        inventory.problems += (Problem("clips", fault, inventory.name, entry.path) for fault in faults)
    inventory.problems += (
        Problem("clips", "is not one of the dataset's files", inventory.name, unlisted_path) for unlisted_path in listed
    )


def _missing_speech(table: ClipTable, inventory: Inventory) -> Iterator[str]:
    stored = set(table.keys.flatten().to_pylist())
    return (
        f"it lacks the speech of sample {key}" for key in inventory.splits[table.name].speakers if key not in stored
    )


def _foreign_samples(clip: Clip, keys: list[str], split: str, inventory: Inventory) -> Iterator[str]:
    """Speech is checked against the shards too, since splits may share speakers but never a recording."""
    held = inventory.splits[split]
    is_whole = len(held.speakers) == inventory.dataset.description.splits[split].samples
    for key in keys:
        if key not in held.speakers and is_whole:
            yield f"{clip.name} is the speech of sample {key}, which is not in {split}"
        elif (speaker := held.speakers.get(key)) not in (None, clip.group):
            yield f"{clip.name} is of {clip.group}, but its sample {key} is of {speaker}"


def _inspect_file(given: tuple[Location, StoredFile, list[_Listed]]) -> list[str]:
    location, entry, clips = given
    faults, sha256 = [], hashlib.sha256()
    try:
        with location.open("rb") as file:
            for clip in clips:
                if file.tell() != clip.first_block * BLOCK.itemsize:
                    faults.append(f"the audio of {clip.name} does not start where the clip before it ends")
                    break
                sha256.update(data := file.read(size := clip.num_blocks * BLOCK.itemsize))
                if len(data) < size:
                    break
                blocks = np.frombuffer(data, BLOCK)
                if hash_blocks(blocks["scale"], [blocks]) != clip.audio_hash:
                    faults.append(f"the audio of {clip.name} is not what its table lists")
            listed_bytes = file.tell()
            while rest := file.read(1 << 20):
                sha256.update(rest)
            size = file.tell()
    except OSError as error:
        return ["is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error})"]
    if size != entry.bytes:
        return [f"has {size:,} bytes, and {entry.bytes:,} were written"]
    if sha256.hexdigest() != entry.sha256:
        return ["no longer has the SHA-256 that was written", *faults]
    return faults or (["holds audio that no table lists"] if listed_bytes != size else [])
