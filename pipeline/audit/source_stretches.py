"""The dry audio that samples say they were made of: from a build's store, or from local files, each read once."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ...common.errors import UserError
from ...common.mapping import Item, Result, map_ahead
from ...common.streams.batches import FILES_AT_ONCE, Opened, Read, read_in_batches
from ...common.streams.tree import Tree
from ...manifests.audio.decoding import DecodeError
from ...manifests.audio.reading import DecodedAudio
from ...manifests.clips import Clip
from ..dataset.folder import Dataset, clip_name
from .inventory import Streamer

NOISE_FILLING_CODECS = ("aac", "ac3", "eac3", "wma")
Use = Mapping[str, Any]  # What a sample's JSON says of its speech, its RIR, a noise or a talker.


class Origin(NamedTuple):
    """Where the manifests put a file, or a part of one."""

    location: str | None  # None for an address outside the dataset, which is never opened.
    sha256: str  # Of the whole file.
    start_s: float
    duration_s: float


@dataclass
class SourceStretch:
    name: str
    channel: int = 0
    start: int = 0
    num_samples: int = 0
    loop_offset: int | None = None  # Of a noise that is shorter than its sample.
    state: Literal["unlisted", "absent", "changed", "read"] = "absent"
    audio: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))


def name_of(use: Use) -> str:
    return clip_name(use.get("source", ""), use.get("path", ""), use.get("part"))


def read_stretches(
    dataset: Dataset, samples: Sequence[tuple[Sequence[Use], int]], clips: Iterable[Clip], stream: Streamer
) -> list[list[SourceStretch]]:
    """Each sample comes as what it uses, with its speech first, and its length."""
    origins = _find_origins(dataset, [use for uses, _ in samples for use in uses])
    by_sample = [
        [_stretch_of(use, place, origins, length, dataset.sample_rate) for place, use in enumerate(uses)]
        for uses, length in samples
    ]
    listed = [stretch for stretches in by_sample for stretch in stretches if stretch.state != "unlisted"]
    stored = defaultdict(list)
    for clip in clips:
        if clip.name in origins and clip.scanned.stored:
            stored[clip.name].append(clip)
    list(map_ahead(lambda stretch: _read_stored(stretch, stored[stretch.name]), listed, FILES_AT_ONCE, len(listed)))
    by_file = defaultdict(list)
    for stretch in listed:
        if stretch.state == "absent" and (location := origins[stretch.name].location):
            by_file[location].append(stretch)

    def map_items(
        function: Callable[[Item], Result], items: Iterable[Item], label: str, total: int | None = None
    ) -> list[Result]:
        return list(stream(function, list(items), label))

    with suppress(UserError):  # An archive that is gone or damaged is no fault of the dataset.
        reads = [Read(by_file[location], (blob,)) for location, blob in Tree().blobs(by_file).items()]
        read = partial(_read_files, dataset.sample_rate, dataset.description.was_mixed_by_seeking)
        files = read_in_batches(read, reads, map_items, "Reading their sources")
        for (stretches, _), (sha256, audios) in zip(reads, files, strict=True):
            for stretch, audio in zip(stretches, audios, strict=False):
                if sha256 == origins[stretch.name].sha256:
                    stretch.audio, stretch.state = audio, "read"
                elif len(audio) == stretch.num_samples:
                    stretch.audio, stretch.state = audio, "changed"
    return by_sample


def _find_origins(dataset: Dataset, uses: Sequence[Use]) -> dict[str, Origin]:
    wanted, origins = defaultdict(set), {}
    for use in uses:
        wanted[use.get("source")].add(name_of(use))
    for source in dataset.description.recipe.sources:
        for cut in map(json.loads, dataset.manifest(source.name, "cuts") if source.name in wanted else ()):
            if (name := cut["id"].rpartition("#")[0]) in wanted[source.name]:
                path, custom = cut["recording"]["sources"][0]["source"], cut["supervisions"][0]["custom"]
                inside = str(dataset.folder.resolve() / path) if path in dataset.description.checksums else None
                location, sha256 = path if os.path.isabs(path) else inside, custom.get("file_sha256", custom["sha256"])
                origins[name] = Origin(location, sha256, cut["start"], cut["duration"])
    return origins


def _stretch_of(use: Use, place: int, origins: Mapping[str, Origin], length: int, rate: int) -> SourceStretch:
    if (origin := origins.get(name := name_of(use))) is None:
        return SourceStretch(name, state="unlisted")
    stretch = partial(SourceStretch, name, use["channel"])
    if place == 0 or "duration_s" in use:  # The speech, or a competing talker's.
        heard = round(use.get("duration_s", length / rate) * rate)
        return stretch(round(use["offset_s"] * rate), int(heard * use.get("speed", 1)))
    start, available = round(origin.start_s * rate), round(origin.duration_s * rate)
    if "rt60_s" in use:
        return stretch(start, available)
    if "segment_s" in use:  # Of babble, or of a piece of a noise.
        start, end = (round(seconds * rate) for seconds in use["segment_s"])
        available = end - start
    position = round(use["offset_s"] * rate)
    return stretch(position, length) if available >= length else stretch(start, available, position - start)


def _read_stored(stretch: SourceStretch, clips: Sequence[Clip]) -> None:
    for clip in clips:
        offset = stretch.start - clip.start
        if clip.channel == stretch.channel and 0 <= offset <= clip.num_samples - stretch.num_samples:
            stretch.audio, stretch.state = clip.read(offset, stretch.num_samples), "read"
            return


def _read_files(
    sample_rate: int, was_seeking: bool, files: Iterator[tuple[list[SourceStretch], list[Opened] | None]]
) -> list[tuple[str, list[np.ndarray]]]:
    """Each file's hash, and the audio of its stretches. That is empty where the file no longer decodes."""
    results = []
    for stretches, opened in files:
        audios = [stretch.audio for stretch in stretches] if opened else []
        sha256 = opened[0].sha256 if opened else ""
        if opened:
            with suppress(DecodeError, IndexError), DecodedAudio(opened[0].file, sample_rate) as decoded:
                audios = [decoded.track(at.channel)[at.start : at.start + at.num_samples] for at in stretches]
                has_moved = any(decoded.gaps(0, at.start + at.num_samples) for at in stretches)
                if was_seeking and (has_moved or decoded.codec.startswith(NOISE_FILLING_CODECS)):
                    sha256 = ""  # As good as changed: it can prove a sample right, but not wrong.
        results.append((sha256, audios))
    return results
