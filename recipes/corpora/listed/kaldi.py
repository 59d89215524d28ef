"""A Kaldi data folder: wav.scp, with segments, utt2spk and text where it has them. No command in it is run."""

import os
import re
from collections.abc import Container, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from ....common.errors import UserError
from ....common.streams.tree import Tree
from ..base import MOST_CHANNEL, MOST_TIME_S, Pair, Part, Skip, SourceFile
from ..cells import Cell, Value, gender
from ..rows import column_name
from ..tree import one_line, read_text
from .languages import language_code
from .source import Entry, ListedSource

REFERENCES = "spk1.scp"  # The clean side of pairs, as ESPnet and `noisemill export` name it.
NO_TRANSCRIPT = "<unk>"
# Kaldi's own bookkeeping, which says nothing that the audio and the speakers do not.
DERIVED = frozenset({"utt2spk", "spk2utt", "utt2dur", "utt2num_frames", "utt2num_samples"})
TABLES = re.compile(r"(wav|spk1)\.scp|segments|text|(utt|spk)2\w+")
NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SEGMENT = re.compile(rf"(\S+)\s+({NUMBER})\s+({NUMBER})(?:\s+(\d{{1,5}}))?")


class Line(NamedTuple):
    place: str
    value: str


class TimeRange(NamedTuple):
    place: str
    recording: str
    part: Part | None


class KaldiSource(ListedSource):
    """`path` is a Kaldi data folder, with `wav.scp` and perhaps `segments`, `utt2spk` and `text`. Groups come from
    `utt2spk` or, for noise and RIRs, else from the recording's id. `utt2lang` gives the language, any other `utt2NAME`
    or `spk2NAME` gives the column `NAME`, and `spk1.scp` gives the clean side of pairs.

    Commands and offsets into `.ark` files are refused, so give each audio file's own path. An utterance whose speaker
    is its own id is refused too, unless the source has `speaker`.
    """

    path_is_folder = True

    def _check_path(self, tree: Tree) -> None:
        super()._check_path(tree)
        for name in ("wav.scp", REFERENCES) if self.role == "pairs" else ("wav.scp",):
            if not self._has(tree, name):
                raise UserError(f"Source {self.name}: {self.path} has no {name}. Set `path` to a Kaldi data folder.")

    def _entries(self, root: str, tree: Tree) -> Iterator[Entry | Skip]:
        tree.fetch_ahead(entry.path for entry in tree.entries(self.path) if TABLES.fullmatch(entry.name))
        recordings = self._locations(tree, root, "wav.scp")
        references = self._locations(tree, root, REFERENCES) if self.role == "pairs" else {}
        utterances = self._utterances(tree, recordings)
        speakers, texts = self._speakers(tree, utterances), self._about(tree, "text", utterances)
        further = self._further_tables(tree)
        for utterance, (place, recording, part) in utterances.items():
            location, listed = recordings[recording].value, speakers.get(utterance)
            columns = _columns(further, utterance)
            if self.role in ("noise", "rir"):
                group = self._group(listed) if listed else ""
                yield Entry(place, SourceFile(location, "", group, part=part, columns=columns), recording)
                continue
            if not (speaker := self._speaker(listed, place)):
                raise self._error(
                    place,
                    f"utt2spk gives {utterance} no speaker, other than perhaps its own id. Name the speakers there or, "
                    "if one person speaks in all, name them with the source's `speaker`",
                )
            if self.role == "pairs" and recording not in references:
                raise self._error(place, f"{REFERENCES} has no clean file for {recording}. Add it")
            pair = Pair(references[recording].value) if references else None
            text = one_line(texts[utterance].value) if utterance in texts else None
            text = None if text == NO_TRANSCRIPT else text
            language = language_code(str(columns.pop("lang", None) or "")) or self.language
            file = SourceFile(location, "", self._group(speaker), language, text, part, pair, columns=columns)
            yield Entry(place, file)
        for recording in sorted(recordings.keys() - {stretch.recording for stretch in utterances.values()}):
            yield Skip(recording, "not_selected")

    def _further_tables(self, tree: Tree) -> dict[str, dict[str, str]]:
        """By column, then by utterance. What utt2NAME says outranks spk2NAME."""
        speakers = self._table(tree, "utt2spk") if self._has(tree, "utt2spk") else {}
        tables: dict[str, dict[str, str]] = {}
        for name in sorted({entry.name for entry in tree.entries(self.path)} - DERIVED):
            match = re.fullmatch(r"(utt|spk)2(\w+)", name)
            if match and column_name(match[2]) not in map(column_name, self.ignore_columns) and self._has(tree, name):
                values = {key: line.value for key, line in self._table(tree, name).items()}
                if match[1] == "spk":
                    values = {
                        utterance: values[line.value] for utterance, line in speakers.items() if line.value in values
                    }
                tables.setdefault(column_name(match[2]), {}).update(values)
        return tables

    def _locations(self, tree: Tree, root: str, name: str) -> dict[str, Line]:
        locations = {}
        for recording, (place, written) in self._table(tree, name).items():
            self._refuse_credentials(f"{recording} {written}", place)
            if written.endswith("|") or written.startswith("|"):
                raise self._error(
                    place,
                    f"{recording} is the command {written!r}, and no command is run. Give the audio file's own path: "
                    "FLAC, SPHERE, MP3 and other formats are read as they are",
                )
            if written in ("", "-") or re.search(r":\d+(\[.*\])?$", written):
                raise self._error(place, f"{recording} has no audio file of its own. Give its path after the id")
            locations[recording] = Line(place, self._location(root, written, place))
        return locations

    def _utterances(self, tree: Tree, recordings: dict[str, Line]) -> dict[str, TimeRange]:
        if not self._has(tree, "segments"):
            return {recording: TimeRange(line.place, recording, None) for recording, line in recordings.items()}
        return {utterance: self._segment(line, recordings) for utterance, line in self._table(tree, "segments").items()}

    def _segment(self, line: Line, recordings: Container[str]) -> TimeRange:
        if not (fields := SEGMENT.fullmatch(line.value)):
            raise self._error(line.place, "expected an utterance, a recording, and a start and an end such as 12.5")
        recording, start_s, end_s = fields[1], float(fields[2]), float(fields[3])
        channel = int(fields[4]) if fields[4] else None
        if recording not in recordings:
            raise self._error(line.place, f"wav.scp has no recording {recording}. Add it, or remove the segment")
        is_open = end_s == -1  # Kaldi's way to say: until the recording ends.
        if not 0 <= start_s <= (MOST_TIME_S if is_open else end_s) <= MOST_TIME_S:
            raise self._error(
                line.place,
                f"it starts at {start_s:g} s and ends at {end_s:g} s. Give times in order, from 0 to {MOST_TIME_S:,} s",
            )
        if channel and channel > MOST_CHANNEL:
            raise self._error(line.place, f"its channel is {channel}. Count the file's channels from 0")
        is_whole = is_open and not start_s and channel is None
        part = None if is_whole else Part.at(start_s, None if is_open else round(end_s - start_s, 8), channel)
        return TimeRange(line.place, recording, part)

    def _speakers(self, tree: Tree, utterances: Container[str]) -> dict[str, str]:
        """Kaldi gives an unknown speaker the utterance's id. To take that for a speaker would put one in two splits."""
        speakers = {}
        for utterance, (place, speaker) in self._about(tree, "utt2spk", utterances).items():
            if len(speaker.split()) != 1:
                raise self._error(place, "expected an utterance and one speaker, with no space in either")
            if speaker != utterance:
                # `noisemill export` writes namespace:id, with =2D and the like for what Kaldi cannot sort.
                speakers[utterance] = unquote(re.sub("=(?=[0-9A-F]{2})", "%", speaker)) if ":" in speaker else speaker
        return speakers

    def _about(self, tree: Tree, name: str, utterances: Container[str]) -> dict[str, Line]:
        lines = self._table(tree, name) if self._has(tree, name) else {}
        for utterance, line in lines.items():
            if utterance not in utterances:
                listed = "segments" if self._has(tree, "segments") else "wav.scp"
                raise self._error(line.place, f"{listed} has no {utterance}. Add it there, or remove this line")
        return lines

    def _table(self, tree: Tree, name: str) -> dict[str, Line]:
        lines: dict[str, Line] = {}
        for number, text in enumerate(read_text(os.path.join(self.path, name), tree).split("\n"), 1):
            if fields := text.strip().split(maxsplit=1):
                line = Line(f"{name}, line {number}", "".join(fields[1:]))
                if (earlier := lines.setdefault(fields[0], line)).value != line.value:
                    raise self._error(line.place, f"{fields[0]} is also in {earlier.place}. Keep one")
        return lines

    def _has(self, tree: Tree, name: str) -> bool:
        """Data folders are often made of links. Without a broken `segments`, whole recordings would be read."""
        path = os.path.join(self.path, name)
        if not tree.is_file(path) and any(entry.name == name for entry in tree.entries(self.path)):
            raise UserError(f"Source {self.name}: {path} is not a file, or is a broken link. Restore it.")
        return tree.is_file(path)


def _columns(tables: dict[str, dict[str, str]], utterance: str) -> dict[str, Value]:
    written = {name: values.get(utterance, "") for name, values in tables.items()}
    return {name: gender(value) if name == "gender" else Cell(value) for name, value in written.items()}
