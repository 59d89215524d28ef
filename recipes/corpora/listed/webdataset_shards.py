"""WebDataset shards, read as a table with a row for each sample."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from ....common.errors import UserError
from ....common.streams.locations import is_archive, refuse_piece
from ....common.streams.tree import Tree
from ..base import Skip
from ..file_kinds import has_audio_suffix, is_companion
from ..rows import Row, column_name, json_row
from ..tree import HARMLESS, AudioFile, read_text, walk
from .columns import Headings
from .source import Packed
from .table import TableRow, TableSource

# As WebDataset has it: up to the first dot of the file's name.
KEY = re.compile(r"(?:.*/)?[^.]*", re.DOTALL)


class WebDatasetSource(TableSource):
    """`path` is a WebDataset tar, a glob, or a brace range such as `{0000..0127}.tar`. Each sample is read as a row of
    a table: its `.json` gives the columns, and its `.txt` the text. If the JSON names no speaker, `group_pattern` can
    capture one in the member's name.

    Where a sample holds several recordings, `columns: {path: mic1}` chooses `KEY.mic1.flac`. A pair is `KEY.noisy.flac`
    and `KEY.clean.flac`.
    """

    must_name_speakers = False

    def _check_path(self, tree: Tree) -> None:
        if not (shards := tree.matches(self.path)):
            raise UserError(f"Source {self.name}: {self.path} is not a file. Name the shards, as in shards/*.tar.")
        for shard, blob in tree.blobs(shards).items():
            refuse_piece(shard)
            if not is_archive(shard) or blob.member:
                raise UserError(f"Source {self.name}: {shard} is not a tar, or is itself in an archive.")

    def _rows(self, headings: Headings, tree: Tree) -> Iterator[TableRow | Skip]:
        tree.list_archives(shards := tree.matches(self.path))
        for shard in shards:
            for key, fields in _samples(list(walk(shard, tree=tree))).items():
                yield from self._sample(shard, key, fields, headings, tree)

    def _sample(
        self, shard: str, key: str, fields: dict[str, AudioFile], headings: Headings, tree: Tree
    ) -> Iterator[TableRow | Skip]:
        place, name = f"sample {key} of {shard}", f"{os.path.basename(shard)}/"
        audio = self._audio(fields, headings, place)
        unread = {field: file for field, file in fields.items() if file not in audio.values()}
        if audio:
            cells: Row = {}
            if "json" in fields and fields["json"].skip_reason in HARMLESS:
                location = unread.pop("json").location
                cells = json_row(location, read_text(location, tree), headings) or {}
            if self.role in ("speech", "pairs"):
                if "txt" in fields and fields["txt"].skip_reason in HARMLESS and "text" not in self.columns:
                    cells["text"] = read_text(unread.pop("txt").location, tree)
                if self.group_pattern and "speaker" not in headings.used(cells):
                    speaker = self._captured(self.group_pattern, next(iter(audio.values())).path)
                    cells[(*headings.choices["speaker"], "speaker")[0]] = speaker
            for heading, file in audio.items():
                cells[heading] = Packed.at(shard, file.location[len(shard) + 1 :], file.path)
            yield TableRow(place, cells, os.path.dirname(shard))
        elif (stem := os.path.basename(key)) and not is_companion(stem):
            yield Skip(name + key, "no_audio")
        yield from (Skip(name + file.path, file.skip_reason or "not_selected") for file in unread.values())

    def _audio(self, fields: dict[str, AudioFile], headings: Headings, place: str) -> dict[str, AudioFile]:
        """By heading, the sample's audio and then any reference. `noisy` and `noisy.flac` name KEY.noisy.flac."""
        audio = {field: file for field, file in fields.items() if not file.skip_reason}
        audio = {field: file for field, file in audio.items() if has_audio_suffix(file.path)} or audio
        named = {column_name(name): file for field, file in audio.items() for name in (field.split(".")[0], field)}
        used = headings.used(named)
        clean = {used["clean"]: named[used["clean"]]} if "clean" in used and self.role == "pairs" else {}
        heading = headings.named.get("path", "path")
        # Only of a pair is `noisy` the obvious choice.
        if "path" in used and (self.role == "pairs" or "path" in headings.named):
            return {heading: named[used["path"]]} | clean
        others = {field: file for field, file in audio.items() if file not in clean.values()}
        if len(others) > 1:
            raise self._error(
                place, f"it holds {' and '.join(others)}. Choose one with the source's columns: {{path: {min(others)}}}"
            )
        return {heading: others.popitem()[1]} | clean if others and "path" not in headings.named else {}


def _samples(files: list[AudioFile]) -> dict[str, dict[str, AudioFile]]:
    """By key, and then by what follows the key."""
    paths, samples = {file.path for file in files}, defaultdict[str, dict[str, AudioFile]](dict)
    for file in files:
        key, stem = KEY.findall(file.path)[0], os.path.splitext(file.path)[0]
        # Packed by hand, a.5.wav and a.5.json keep the dot that WebDataset would end the key at.
        if f"{key}.json" not in paths and (f"{stem}.json" in paths or f"{stem}.txt" in paths):
            key = stem
        field = file.path[len(key) + 1 :]
        samples[key][field.lower() if field in ("TXT", "JSON") else field] = file
    return samples
