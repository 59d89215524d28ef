"""The decoded audio that a build mixes from, so that no step after the scan seeks in a source or needs its disk."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial

from ....common.code_hashes import mixing_version
from ....common.errors import UserError
from ....common.files import Location, list_files, write_atomically
from ....common.mapping import Mapper, map_ahead
from ....common.streams.batches import FILES_AT_ONCE, Opened, Read, read_in_batches
from ....common.streams.objects import Blob
from ....manifests.audio.reading import DecodedAudio
from ....manifests.audio.source_audio import Audio, SourceAudio
from ....manifests.audio.track import Track
from ....manifests.clips import Clip, sides_of
from ....manifests.scan_jobs import Keep, Keeper
from ...dataset.folder import Dataset
from ...dataset.remixing.pcm_blocks import BLOCK, StoredAudio, count_blocks, write_blocks
from ...dataset.remixing.stored_clips import ClipTable


class SourceIsGone(UserError):
    """Audio is needed that only a missing source has."""


class ClipStore:
    """A folder of files of blocks, each with a list of what it holds. It fills as clips are asked for."""

    def __init__(
        self, folder: Location, map_items: Mapper, earlier: Dataset | None = None, is_same_code: bool = False
    ) -> None:
        """A remixable `earlier` lends its clips: if other code wrote them, only where the source is gone."""
        self._folder, self._map, self._earlier, self._is_same_code = folder, map_items, earlier, is_same_code
        self._lists_read: set[str] = set()
        self._places: dict[str, tuple[Location, int, str]] = {}  # The file, first block and hash, by key.

    @property
    def keeper(self) -> Keeper:
        """For the scan. What it keeps is known here after `refresh`."""
        return partial(_keeping, self._folder, mixing_version())

    def refresh(self) -> None:
        names = sorted({name for name in list_files(self._folder) if name.endswith(".json")} - self._lists_read)
        lists = map_ahead(lambda name: json.loads((self._folder / name).read_bytes()), names, FILES_AT_ONCE, len(names))
        for name, (version, places) in zip(names, lists, strict=True):
            if version == mixing_version():
                file = (self._folder / name).with_suffix(".pcm")
                self._places |= {key: (file, *place) for key, place in places.items()}
        self._lists_read.update(names)

    def lacking(self, clips: Iterable[Clip]) -> list[Clip]:
        """Makes those readable that can be so at no cost, and returns the others. A pair counts as its two sides."""
        lacking = []
        for clip in sides_of(clips):
            if not ((audio := clip.scanned).stored or audio.is_read_again):
                audio.stored = self._find(clip)
                lacking += [] if audio.stored else [clip]
        return lacking

    def fill(self, clips: Iterable[Clip]) -> None:
        """Makes them all readable, in one pass over the files that hold the rest."""
        by_file: dict[Blob, dict[str, SourceAudio]] = defaultdict(dict)
        for clip in (lacking := self.lacking(clips)):
            if (blob := clip.scanned.blob) is None:
                raise SourceIsGone(
                    f"This build needs the audio of {clip.name}, and {clip.location} is not there. Restore the source. "
                    "Without it, --reuse can add embeddings of the stored inputs, or mix a remixable dataset again."
                )
            by_file[blob][clip.scanned.key] = clip.scanned
        if by_file:
            reads = [Read(list(audios.values()), (blob,)) for blob, audios in by_file.items()]
            read_in_batches(partial(_store_batch, self.keeper), reads, self._map, "Storing the clips")
            self.refresh()
            self.lacking(lacking)

    def _find(self, clip: Clip) -> Audio | None:
        audio = clip.scanned
        if place := self._places.get(audio.key):
            return StoredAudio(clip.name, place[0], place[1], audio.start, place[2])
        if self._is_same_code or audio.blob is None:
            return self._earlier_clips.get(_stretch(clip, audio.is_speech))
        return None

    @cached_property
    def _earlier_clips(self) -> dict[tuple[object, ...], Audio | None]:
        if not ((earlier := self._earlier) and earlier.description.remix_files):
            return {}
        clips = {}
        for table in (ClipTable(earlier, split) for split in earlier.remixed_splits):
            for row, kind in enumerate(table.table["kind"].to_pylist()):
                if not (clip := table.clip(row)).pair:  # That is the noise of a pair, and no side of it.
                    clips[_stretch(clip, kind == "speaker")] = clip.audio
        return clips


def store_bytes(clips: Iterable[Clip]) -> int:
    """What a store of these would take."""
    audios = (side.scanned for side in sides_of(clips))
    lengths = {audio.key: audio.num_samples for audio in audios if not audio.is_read_again}
    return sum(map(count_blocks, lengths.values())) * BLOCK.itemsize


def _stretch(clip: Clip, is_speech: bool) -> tuple[object, ...]:
    return clip.sha256, clip.channel, clip.sample_rate, clip.start, clip.num_samples, is_speech


@contextmanager
def _keeping(folder: Location, version: str) -> Iterator[Keep]:
    """Speech gets one scale, so that its segments are the same whether they are cut before or after they are stored."""
    name, places = uuid.uuid4().hex, {}
    with ExitStack() as stack:
        file = cache(lambda: stack.enter_context(write_atomically(folder / f"{name}.pcm")))

        def keep(audio: SourceAudio, track: Track) -> None:
            places[audio.key] = file().tell() // BLOCK.itemsize, write_blocks(track, file().write, audio.is_speech)

        yield keep
    if places:
        with write_atomically(folder / f"{name}.json") as listed:
            listed.write(json.dumps([version, places]).encode())


def _store_batch(keeper: Keeper, files: Iterator[tuple[list[SourceAudio], list[Opened] | None]]) -> list[int]:
    with keeper() as keep:
        return [_store_file(audios, opened, keep) for audios, opened in files]


def _store_file(audios: list[SourceAudio], opened: list[Opened] | None, keep: Keep) -> int:
    for audio in audios:
        audio.check(opened[0].sha256 if opened else None)
    assert opened
    with DecodedAudio(opened[0].file, audios[0].sample_rate) as decoded:
        for audio in audios:
            keep(audio, audio.track(decoded))
    return len(audios)
