"""What Lhotse's cuts say of audio. They are read as plain JSON, so nothing in them is run or unpickled."""

import gzip
import io
import json
import zlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ....common.errors import UserError
from ....common.streams.tree import Tree
from ..base import MOST_TIME_S, TIME_TOLERANCE_S, Part, Skip, SourceFile
from ..cells import Value, gender
from ..rows import column_name
from ..tree import one_line
from .languages import language_code
from .source import Entry, ListedSource, Packed

# What a dataset's own manifests say of where a file came from, which a new dataset says afresh.
PROVENANCE = frozenset({"source", "path", "group", "sha256", "file_sha256", "segment", "rt60_s"})


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _AudioSource(_Entry):
    type: str
    channels: list[int] = Field(min_length=1)
    source: Any


class Recording(_Entry):
    id: str
    sources: list[_AudioSource] = Field(min_length=1)
    duration: float = Field(ge=0, le=MOST_TIME_S)
    transforms: list[dict[str, Any]] | None = None


class _Span(_Entry):
    id: str
    start: float = Field(ge=-MOST_TIME_S, le=MOST_TIME_S)
    duration: float = Field(ge=0, le=MOST_TIME_S)
    channel: int | list[int] = 0
    custom: dict[str, Any] | None = None


class Supervision(_Span):
    recording_id: str
    text: str | None = None
    language: str | None = None
    speaker: str | None = None
    gender: str | None = None


class Cut(_Span):
    recording: Recording
    supervisions: list[Supervision] = Field(default=[])


class _Sighting(NamedTuple):
    """A supervision as one cut has it."""

    start_s: float  # In the recording.
    is_complete: bool
    entry: Entry


Parsed = TypeVar("Parsed", bound=_Entry)


class CutSource(ListedSource):
    role: Literal["speech", "noise", "rir"]

    @abstractmethod
    def _cuts(self, tree: Tree) -> Iterator[Cut]: ...

    def _entries(self, root: str, tree: Tree) -> Iterator[Entry | Skip]:
        sightings, unsupervised, packed = defaultdict(list), [], []
        for cut in self._cuts(tree):
            place = f"entry {cut.id}"
            # Times are in seconds, and every file is resampled anyway.
            transforms = [transform.get("name") for transform in cut.recording.transforms or ()]
            if others := [name for name in transforms if name != "Resample"]:
                raise self._error(
                    place,
                    f"its recording has the transform {others[0]}, which is not applied here. "
                    "Give the manifest from before it, or store the result with save_audios",
                )
            for supervision in cut.supervisions:
                entry = self._entry(root, cut, supervision, place)
                file = entry.file
                key = file.location, file.part and file.part.channel, file.group, supervision.id, supervision.duration
                sightings[key].append(_Sighting(cut.start + supervision.start, _is_complete(supervision, cut), entry))
            if not cut.supervisions and (self.role != "speech" or self.speaker):
                unsupervised.append(self._entry(root, cut, None, place))
            if isinstance(audio := cut.recording.sources[0].source, Packed):
                packed.append(audio)
        # Where speech is marked, what is not marked is no speech.
        if self.role != "speech" or not sightings:
            yield from unsupervised
        else:
            used = {location for location, *_ in sightings}
            yield from (Skip(audio.name, "not_selected") for audio in packed if audio not in used)
        for repeats in sightings.values():
            yield from _each_once(repeats)

    def _entry(self, root: str, cut: Cut, supervision: Supervision | None, place: str) -> Entry:
        # A supervision is timed from its cut's start, and may reach beyond the cut.
        start, end = (supervision.start, supervision.start + supervision.duration) if supervision else (0, cut.duration)
        start, end = cut.start + max(start, 0), cut.start + min(end, cut.duration)
        if not (supervision or cut).duration:
            start = end = max(start, 0)
        if start < 0 or end < start:
            raise self._error(place, "it marks a stretch outside its audio. Run `lhotse fix` on it")
        channels = _as_list(cut.channel)
        if supervision and len(channels) > 1:
            channels = [channel for channel in _as_list(supervision.channel) if channel in channels]
        source = next((source for source in cut.recording.sources if channels and channels[0] in source.channels), None)
        if source is None:
            raise self._error(place, "its recording lacks the channel that it names. Correct the manifest")
        if source.type not in ("file", "url") or not isinstance(source.source, str):
            raise self._error(
                place,
                f"its audio is a `{source.type}` source, and only `file` and `url` sources are read: "
                + (
                    "for Shar, set the source's `path` to the folder"
                    if source.type == "shar"
                    else "nothing in a manifest is run. Store the audio in files with save_audios"
                ),
            )
        channel = source.channels.index(channels[0])
        offset_s, is_open = round(start, 8), end > max(start, cut.recording.duration - TIME_TOLERANCE_S)
        duration_s = None if is_open else round(end - start, 8)
        # A whole file is no part, so that it is known by its bytes as it is in any other source.
        is_whole = not offset_s and duration_s is None and len(source.channels) == 1
        part = None if is_whole else Part.at(offset_s, duration_s, channel)
        location = self._location(root, source.source, place)
        custom = (cut.custom or {}) | ((supervision.custom or {}) if supervision else {})
        columns = _columns(custom, supervision)
        if self.speaker and not supervision:
            group = self._group(self.speaker)
            return Entry(place, SourceFile(location, "", group, self.language, part=part, columns=columns))
        if supervision and self.role == "speech":
            if not (speaker := self._speaker((supervision.speaker or "").strip(), place)):
                raise self._error(
                    place,
                    f"supervision {supervision.id} has no speaker. Give it one or, if one person "
                    "speaks in all, name them with the source's `speaker`",
                )
            text = one_line(supervision.text or "") if _is_complete(supervision, cut) else None
            language = language_code(supervision.language) or self.language
            return Entry(place, SourceFile(location, "", self._group(speaker), language, text, part, columns=columns))
        columns.pop("group", None)
        group = self._group(str(custom["group"])) if "group" in custom else ""
        return Entry(place, SourceFile(location, "", group, part=part, columns=columns), cut.recording.id)


def _columns(custom: dict[str, Any], supervision: Supervision | None) -> dict[str, Value]:
    """Lists and objects, such as features, alignments and other recordings, are no columns."""
    left_out = PROVENANCE if custom.keys() >= {"sha256", "segment"} else ()
    columns: dict[str, Value] = {
        column_name(name): value
        for name, value in custom.items()
        if isinstance(value, str | int | float) and column_name(name) and name not in left_out
    }
    return columns | ({"gender": gender(supervision.gender)} if supervision and supervision.gender else {})


def _is_complete(supervision: Supervision, cut: Cut) -> bool:
    end = supervision.start + supervision.duration
    return supervision.start > -TIME_TOLERANCE_S and end < cut.duration + TIME_TOLERANCE_S


def _each_once(sightings: list[_Sighting]) -> list[Entry]:
    """`trim_to_supervisions` repeats a supervision, whole or in part, in the cut of each one that it overlaps."""
    whole: list[_Sighting] = []
    complete = (sighting for sighting in sightings if sighting.is_complete)
    for sighting in sorted(complete, key=lambda sighting: sighting.start_s):
        if not whole or sighting.start_s - whole[-1].start_s > TIME_TOLERANCE_S:
            whole.append(sighting)
    return [sighting.entry for sighting in whole or sightings]


def whole_cut(recording: Recording, supervision: Supervision | None = None) -> Cut:
    channels = [channel for source in recording.sources for channel in source.channels]
    return Cut.model_construct(
        id=(supervision or recording).id,
        start=0.0,
        duration=recording.duration,
        channel=supervision.channel if supervision else channels,
        recording=recording,
        supervisions=[supervision] if supervision else [],
    )


def _as_list(channel: int | list[int]) -> list[int]:
    return [channel] if isinstance(channel, int) else channel


def parse(kind: type[Parsed], entry: dict[str, Any], place: str) -> Parsed:
    try:
        return kind.model_validate(entry)
    except ValidationError as error:
        first = error.errors()[0]
        key, name = ".".join(map(str, first["loc"])), kind.__name__.strip("_").lower()
        raise UserError(f"{place}: not a Lhotse {name} ({key}: {first['msg']}). Correct the manifest.") from None


def read_entries(path: str, tree: Tree) -> Iterator[tuple[str, dict[str, Any]]]:
    name, place = path.lower(), path
    if not name.removesuffix(".gz").endswith((".jsonl", ".json")):
        raise UserError(f"{path}: expected .jsonl, .json or either with .gz. Convert it with `lhotse copy`.")
    try:
        with tree.open(path) as data:
            file = io.TextIOWrapper(gzip.GzipFile(fileobj=data) if name.endswith(".gz") else data, "utf-8-sig")
            is_lines = name.removesuffix(".gz").endswith(".jsonl")
            for number, item in enumerate(file if is_lines else json.load(file), 1):
                place = f"{path}, {'line' if is_lines else 'entry'} {number}"
                if is_lines and not item.strip():
                    continue
                if not isinstance(entry := json.loads(item) if is_lines else item, dict):
                    raise ValueError("expected a JSON object")
                yield place, entry
    except (ValueError, TypeError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{place}: not a Lhotse manifest ({error}). Write it again with Lhotse.") from None
