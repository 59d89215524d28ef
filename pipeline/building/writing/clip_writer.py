"""Stores what fresh mixtures are made of, for `shards.remixable`: each clip once, however many splits have it."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....common.files import Location, write_atomically
from ....common.mapping import working_on
from ....common.seeding import digest
from ....manifests.audio.track import Samples, Track
from ....manifests.clips import Clip, sample_key
from ....manifests.splits.splitting import Split
from ....recipes.schema import Recipe
from ...audit.inventory import Streamer
from ...dataset.folder import REMIX
from ...dataset.remixing.pcm_blocks import BLOCK, count_blocks, write_blocks
from ...dataset.remixing.stored_clips import CLIPS_SCHEMA, encode_labels, table_path
from ...samples.cropping import speech_frames
from ...samples.noises import noises_of_pairs
from ..output.completion import CompletionMarker, write_marker
from ..output.output_folder import Output

# 64 MB, unless one clip is longer. A file is the unit of work and of resuming.
FILE_BLOCKS = 1 << 14


class _Item(NamedTuple):
    split: str
    kind: str
    unit: int
    clip: Clip

    @property
    def name(self) -> tuple[object, ...]:
        """The same in every split that has it."""
        return self.kind, self.clip.order, self.clip.start, self.clip.num_samples

    @property
    def sides(self) -> list[Clip]:
        """A pair gives its clean side as speech, and what its noisy side adds to that as noise."""
        if (reference := self.clip.reference) is None:
            return [self.clip]
        return [reference] if self.kind == "speaker" else [self.clip, reference]

    def read(self, start: int, stop: int) -> np.ndarray:
        read = self.sides[0].read if self.kind == "speaker" else self.clip.read_noise
        return read(start, stop - start)

    def labels(self) -> str:
        clip = self.clip
        if clip.reference and self.kind == "speaker":
            clip = replace(clip, sha256=clip.reference.sha256, pair=None, silences=())
        return encode_labels(clip)


class _ClipFile(NamedTuple):
    dataset: Location
    path: str
    plan: str
    items: list[_Item]


def stored_bytes(recipe: Recipe, splits: Sequence[Split]) -> dict[str, int]:
    """By split. A clip that several have counts for the first."""
    sizes = {split.name: 0 for split in splits}
    for item in _distinct(_items(splits) if recipe.shards.remixable else ()):
        sizes[item.split] += count_blocks(item.clip.num_samples) * BLOCK.itemsize
    return sizes


def clips_to_keep(recipe: Recipe, splits: Sequence[Split]) -> list[Clip]:
    return [side for item in _items(splits) for side in item.sides] if recipe.shards.remixable else []


def keep_clips(splits: Sequence[Split], output: Output, stream: Streamer, versions: object) -> list[dict[str, Any]]:
    """Writes the audio and each split's table. Returns the audio files' entries in dataset.json."""
    items = list(_items(splits))
    files = [
        _ClipFile(output.folder, path, digest(versions, repr([item.clip.identity for item in file_items])), file_items)
        for path, file_items in _assign_files(_distinct(items))
    ]
    markers = {file.path: output.claim(file.path, file.plan) for file in files}
    unfinished = [file for file in files if not markers[file.path]]
    markers |= {written.entry["path"]: written for written in stream(_write_file, unfinished, "Keeping the clips")}
    entries, places = [], dict[object, dict[str, Any]]()
    for file in files:
        marker = markers[file.path]
        assert marker
        entries.append(marker.entry)
        places |= {item.name: {"file": file.path, **row} for item, row in zip(file.items, marker.rows, strict=True)}
    for split, split_items in groupby(items, lambda item: item.split):
        rows = [_row(item, places[item.name]) for item in split_items]
        with output.write_record(table_path(split)) as table:
            pq.write_table(pa.Table.from_pylist(rows, CLIPS_SCHEMA), table)
    return entries


def _items(splits: Sequence[Split]) -> Iterator[_Item]:
    for split in splits:
        if not split.is_test_set:
            for kind, units in (split.merged_groups | {"noise": split.noises or noises_of_pairs(split)}).items():
                yield from (_Item(split.name, kind, unit, clip) for unit, clips in enumerate(units) for clip in clips)


def _distinct(items: Iterable[_Item]) -> list[_Item]:
    firsts: dict[object, _Item] = {}
    for item in items:
        firsts.setdefault(item.name, item)
    return list(firsts.values())


def _assign_files(items: Sequence[_Item]) -> Iterator[tuple[str, list[_Item]]]:
    """Each file's path and clips."""
    for (split, kind), run in groupby(items, lambda item: (item.split, item.kind)):
        files: list[list[_Item]] = []
        room = 0
        for item in run:
            if (blocks := count_blocks(item.clip.num_samples)) > room:
                files.append([])
                room = FILE_BLOCKS
            files[-1].append(item)
            room -= blocks
        yield from ((f"{REMIX}/{split}.{kind}-{number:06d}.pcm", file) for number, file in enumerate(files))


def _write_file(file: _ClipFile) -> CompletionMarker:
    rows, sha256 = [], hashlib.sha256()
    with write_atomically(file.dataset / file.path) as written:

        def write(data: bytes) -> None:
            written.write(data)
            sha256.update(data)

        for item in file.items:
            working_on("keeping the clips", item.clip)
            audio: Samples = Track(item.read, item.clip.num_samples)
            bits, first_block = "", written.tell() // BLOCK.itemsize
            if item.kind == "speaker":
                bits = np.packbits(speech_frames(audio := audio[:], item.clip.sample_rate)).tobytes().hex()
            audio_hash = write_blocks(audio, write)
            rows.append({"first_block": first_block, "audio_hash": audio_hash, "speech_frames": bits})
        working_on("writing", file.path)
        entry = {"path": file.path, "bytes": written.tell(), "sha256": sha256.hexdigest()}
    return write_marker(file.dataset, CompletionMarker(file.plan, entry, rows))


def _row(item: _Item, place: dict[str, Any]) -> dict[str, Any]:
    clip = item.clip
    return {
        **place,
        "kind": item.kind,
        "unit": item.unit,
        "keys": [sample_key(clip, copy) for copy in range(clip.copies)] if item.kind == "speaker" else [],
        "num_samples": clip.num_samples,
        "speech_frames": bytes.fromhex(place["speech_frames"]),
        "labels": item.labels(),
    }
