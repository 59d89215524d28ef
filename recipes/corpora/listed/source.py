"""What tables, manifests and Kaldi folders share: a list of audio that says whose it is."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from ....common.errors import UserError
from ...fields import Name
from ..base import Listing, Part, Skip, SourceFile, Workspace
from ..identity import NamedSource
from ..rows import column_name
from ..tree import printable


class Entry(NamedTuple):
    place: str  # In the listing.
    file: SourceFile  # With no `path` yet, and no `group` if the listing states none.
    recording: str | None = None  # What a group is then named after, if not the path.


class ListedSource(NamedSource):
    """`path` is the listing file, or its folder."""

    path_is_folder: ClassVar[bool] = False
    audio_root: str = "."  # What its relative paths start from, itself relative to the file's folder.
    namespace: Name | None = None
    language: str | None = None
    ignore_columns: tuple[str, ...] = ()

    def check(self) -> None:
        if self.group_pattern and self.role in ("speech", "pairs"):
            raise UserError(f"Source {self.name}: {self.path} must name the speakers. Remove its group_pattern.")
        if self.path_is_folder:
            super().check()
        elif not os.path.isfile(self.path):
            raise UserError(f"Source {self.name}: {self.path} is not a file. Correct its `path`, or `root`.")

    def listing(self, workspace: Workspace) -> Listing:
        self.check()
        listing, root = Listing(), self._beside(self.audio_root)
        listed = list(self._entries(root))
        entries = [entry for entry in listed if isinstance(entry, Entry)]
        listing.skipped = [skip for skip in listed if isinstance(skip, Skip)]
        if not entries:
            raise UserError(f"Source {self.name}: {self.path} lists no {self.role} audio. Check its `path`.")
        locations = [entry.file.location for entry in entries]
        if not any(map(os.path.exists, locations)):
            raise UserError(
                f"Source {self.name}: none of the files in {self.path} exists, such as {locations[0]}. "
                f"Relative paths start from {root}: if they should not, set the source's audio_root."
            )
        name_from, stems = len(_common_folder(root, locations)), {}
        unique: dict[tuple[str, str, str], tuple[str, SourceFile]] = {}
        ignored = set(map(column_name, self.ignore_columns))
        for place, file, recording in entries:
            path = printable(file.location[name_from:])
            if not (group := file.group) and self.group_pattern:
                group = self._group(self._captured(self.group_pattern, recording or path))
            elif not group:
                group = self._group(recording) if recording else f"{self._namespace}:{path}"
                stems[group] = recording or os.path.splitext(path)[0]
            columns = {name: value for name, value in file.columns.items() if name not in ignored}
            named = replace(file, path=path, group=group, columns=columns)
            earlier_place, earlier = unique.setdefault((path, *self._stretch(file.part, group)), (place, named))
            if earlier != named:
                differing = sorted({name for name, _ in earlier.columns.items() ^ columns.items()})
                raise UserError(
                    f"{self.path}: {earlier_place} and {place} both list {path}, and say different things of it. "
                    "Keep one, or give each its own stretch of the file."
                    + f" If only their further columns differ, set ignore_columns: [{', '.join(differing)}]."
                    * bool(differing)
                )
        # Sorted, so that the order of the rows does not matter.
        listing.files = [unique[key][1] for key in sorted(unique)]
        listing.pieces = self._pieces(stems, listing)
        return listing

    @abstractmethod
    def _entries(self, root: str) -> Iterator[Entry | Skip]: ...

    def _stretch(self, part: Part | None, group: str) -> tuple[str, str]:
        """What tells a file's entries apart. Two people may speak over the very same stretch: that is an overlap."""
        return (part.id, group if self.role == "speech" else "") if part else ("", "")

    def _beside(self, path: str) -> str:
        folder = self.path if self.path_is_folder else os.path.dirname(self.path)
        return os.path.realpath(os.path.join(folder, os.path.expanduser(path)))

    def _location(self, root: str, path: str, place: str) -> str:
        if re.match(r"\w\w+://|pipe:|[A-Za-z]:[\\/]", path) or re.search(r"[\0\ud800-\udc7f\udd00-\udfff]|\|$", path):
            raise self._error(
                place,
                f"{path!r} is not a file's path on this machine, and nothing is fetched or run. "
                "Store the audio in a file, and give its path",
            )
        return os.path.normpath(os.path.join(root, os.path.expanduser(path)))

    @property
    def _namespace(self) -> str:
        return self.namespace or self.name

    def _speaker(self, listed: str | None, place: str) -> str | None:
        """Who speaks, by the listing or else by the source's `speaker`."""
        if listed and self.speaker and self._group(listed) != self._group(self.speaker):
            raise self._error(
                place,
                f"it names the speaker {listed}, and the source's `speaker` is for a corpus that names none. "
                "Remove that key",
            )
        return listed or self.speaker

    def _error(self, place: str, problem: str) -> UserError:
        return UserError(f"{self.path}, {place}: {problem}.")


def _common_folder(root: str, locations: list[str]) -> str:
    """With its last slash: `root` if it holds every file, or else the deepest folder that does."""
    # What the first and the last in order share, all share.
    shared = os.path.commonpath([os.path.dirname(min(locations)), os.path.dirname(max(locations))])
    return os.path.join(root if Path(shared).is_relative_to(root) else shared, "")
