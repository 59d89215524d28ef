"""What tables, manifests and Kaldi folders share: a list of audio that says whose it is."""

import os
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import ClassVar, NamedTuple, Self

from pydantic import Field

from ....common.errors import UserError
from ....common.streams.archives import ANY_AUDIO
from ....common.streams.locations import joined, resolved
from ....common.streams.objects import is_url, refuse_credentials
from ....common.streams.tree import Tree
from ...fields import Name
from ..base import Listing, Part, Skip, SourceFile, Workspace
from ..identity import NamedSource
from ..rows import column_name
from ..tree import printable


class Packed(str):
    """The location of audio in a shard or a Parquet file, which also knows the name that it had as a loose file."""

    container: str
    name: str  # Empty if it is not known.

    @classmethod
    def at(cls, container: str, member: str, name: str) -> Self:
        location = cls(f"{container}/{member}")
        location.container, location.name = container, printable(name)
        return location


class Entry(NamedTuple):
    place: str  # In the listing.
    file: SourceFile  # With no `path` yet, and no `group` if the listing states none.
    recording: str | None = None  # What a group is then named after, if not the path.


class ListedSource(NamedSource):
    """`path` is the listing file, or its folder."""

    path_is_folder: ClassVar[bool] = False
    must_name_speakers: ClassVar[bool] = True
    audio_root: str = Field(
        default=".",
        description="The folder or URL that the listed paths start from, relative to the listing's folder. Samples "
        "name their files by the path under it.",
    )
    namespace: Name | None = Field(
        default=None,
        description="The namespace of its groups, by default the source's name. `vctk` makes `p232` the group "
        "`vctk:p232`. An id with a colon keeps its own.",
    )
    language: str | None = Field(default=None, description="The language of speech for which the listing gives none.")
    ignore_columns: tuple[str, ...] = Field(
        default=(),
        description="Columns that are not to be read, such as private ones, or a `start` that is a time of day.",
    )

    def check(self) -> None:
        if self.group_pattern and self.role in ("speech", "pairs") and self.must_name_speakers:
            raise UserError(f"Source {self.name}: {self.path} must name the speakers. Remove its group_pattern.")
        super().check()

    def _check_path(self, tree: Tree) -> None:
        if self.path_is_folder:
            super()._check_path(tree)
        elif not tree.matches(self.path):
            raise UserError(f"Source {self.name}: {self.path} is not a file. Correct its `path`, or `root`.")

    def listing(self, workspace: Workspace) -> Listing:
        self.check()
        self._check_path(tree := workspace.tree)
        listing, root = Listing(), self._beside(self.audio_root)
        listed = list(self._entries(root, tree))
        entries = [entry for entry in listed if isinstance(entry, Entry)]
        listing.skipped = [skip for skip in listed if isinstance(skip, Skip)]
        if not entries:
            raise UserError(f"Source {self.name}: {self.path} lists no {self.role} audio. Check its `path`.")
        locations = [entry.file.location for entry in entries]
        if not tree.reaches(locations[0]) and not any(map(tree.reaches, tree.blobs(locations))):
            raise UserError(
                f"Source {self.name}: none of the files in {self.path} exists, such as {locations[0]}. "
                f"Relative paths start from {root}: if they should not, set the source's audio_root."
            )
        paths, stems = _paths(root, self.path, locations), {}
        unique: dict[tuple[str, str, str], tuple[str, SourceFile]] = {}
        ignored = set(map(column_name, self.ignore_columns))
        for place, file, recording in entries:
            path, name = paths[file.location], getattr(file.location, "name", "")
            if file.part and file.part.duration_s == 0:  # As an aligner leaves a word that it did not find.
                listing.skipped.append(Skip(f"{path}#{file.part.id}", "too_short"))
                continue
            if not (group := file.group) and self.group_pattern:
                group = self._group(self._captured(self.group_pattern, recording or name or path))
            elif not group and not recording and "/" in name:  # As in a `folder` source.
                group = self._group(name.partition("/")[0])
            elif not group:
                recording = recording or os.path.splitext(name)[0]
                group = self._group(recording) if recording else f"{self._namespace}:{path}"
                stems[group] = recording or os.path.splitext(path)[0]
            columns = {column: value for column, value in file.columns.items() if column not in ignored}
            named = replace(file, location=str(file.location), path=path, group=group, columns=columns)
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
    def _entries(self, root: str, tree: Tree) -> Iterator[Entry | Skip]: ...

    def _stretch(self, part: Part | None, group: str) -> tuple[str, str]:
        """What tells a file's entries apart. Two people may speak over the very same stretch: that is an overlap."""
        return (part.id, group if self.role == "speech" else "") if part else ("", "")

    def _beside(self, path: str) -> str:
        folder = self.path if self.path_is_folder else os.path.dirname(self.path)
        return resolved(folder, path)

    def _location(self, root: str, path: str, place: str) -> str:
        if isinstance(path, Packed):
            return path
        self._refuse_credentials(path, place)
        if re.match(r"pipe:|[A-Za-z]:[\\/]", path) or re.search(r"[\0\ud800-\udc7f\udd00-\udfff]|\|$", path):
            raise self._error(
                place,
                f"{path!r} is not a file's path on this machine, nor a URL, and nothing is run. "
                "Store the audio in a file, and give its path",
            )
        return joined(root, path)

    def _refuse_credentials(self, written: str, place: str) -> None:
        try:
            refuse_credentials(written)
        except UserError as error:
            raise self._error(place, str(error).rstrip(".")) from None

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


def _paths(root: str, source_path: str, locations: list[str]) -> dict[str, str]:
    """What each file is called in keys and metadata. No other file bears on that, unless it would get the same name.

    A loose one goes by its path under `root` or, if it lies outside, under the deepest folder that holds it and `root`.
    A packed one goes by its own name or, if another has that too, by its place in its shard.
    """
    packed = {location for location in locations if isinstance(location, Packed)}
    root, real_folder = os.path.join(root, ""), cache(os.path.realpath)

    def loose_name(location: str) -> str:
        if not (location.startswith(root) or is_url(location)):  # `root` has had its links followed.
            folder, name = os.path.split(location)
            location = real if (real := os.path.join(real_folder(folder), name)).startswith(root) else location
        return _below(root, location)

    paths = {location: loose_name(location) for location in locations if not isinstance(location, Packed)}
    uses = Counter(paths.values())
    paths |= {at: _below("", at) for at, path in paths.items() if uses[path] > 1 and not at.startswith(root)}
    uses.update(location.name for location in packed)
    for location in packed:
        member = printable(location[len(location.container) :].removesuffix(ANY_AUDIO))
        place, suffix = _below(os.path.join(source_path, ""), location.container), os.path.splitext(location.name)[1]
        is_unique = location.name and uses[location.name] == 1
        paths[location] = location.name if is_unique else (place + member).removesuffix(suffix) + suffix
    return paths


def _below(folder: str, location: str) -> str:
    """Its path under the deepest folder that it shares with `folder`, which ends in a slash."""
    if not location.startswith(folder):
        folder = os.path.commonprefix([folder, location])  # noqa: RUF071  # commonpath would spoil a URL's slashes.
    return printable(re.sub(r"^(?:[\w+.-]+:/)?/+", "", location[folder.rfind("/") + 1 :]))
