"""What `table` and `lhotse` share: a user's file that lists audio and says whose it is."""

import os
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import UserError
from ..fields import Name
from .base import Listing, Skip, SourceFile, StoredSource, Workspace
from .tree import UNSUPPORTED_SUFFIXES, printable


class ListedSource(StoredSource):
    """`path` is the listing file."""

    audio_root: str = "."  # What its relative paths start from, itself relative to the file's folder.
    namespace: Name | None = None
    language: str | None = None

    def check(self) -> None:
        if not os.path.isfile(self.path):
            raise UserError(f"Source {self.name}: {self.path} is not a file. Correct its `path`, or `root`.")

    def listing(self, workspace: Workspace) -> Listing:
        self.check()
        listing, root = Listing(), self._beside(self.audio_root)
        entries = list(self._entries(root))
        if not entries:
            raise UserError(f"Source {self.name}: {self.path} lists no {self.role} audio. Check its `path`.")
        if not any(os.path.exists(file.location) for _, file in entries):
            raise UserError(
                f"Source {self.name}: none of the files in {self.path} exists, such as {entries[0][1].location}. "
                f"Relative paths start from {root}: if they should not, set the source's audio_root."
            )
        name_from = len(_common_folder(root, [file.location for _, file in entries]))
        unique: dict[tuple[str, str], tuple[str, SourceFile]] = {}
        for place, file in entries:
            path = printable(file.location[name_from:])
            named = replace(file, path=path, group=file.group or f"{self.namespace or self.name}:{path}")
            earlier_place, earlier = unique.setdefault((path, file.part.id if file.part else ""), (place, named))
            if earlier != named:
                raise UserError(
                    f"{self.path}: {earlier_place} and {place} both list {path}, and say different things of it. "
                    "Keep one, or give each its own stretch of the file."
                )
        # Sorted, so that the order of the rows does not matter.
        for _, (_, file) in sorted(unique.items(), key=lambda item: item[0]):
            if os.path.splitext(file.path)[1].lower() in UNSUPPORTED_SUFFIXES:
                listing.skipped.append(Skip(file.path, "unsupported_format"))
            else:
                listing.files.append(file)
        return listing

    @abstractmethod
    def _entries(self, root: str) -> Iterator[tuple[str, SourceFile]]:
        """Each entry's place in the listing, and its audio, with no `path` yet. An empty group means its own."""

    def _beside(self, path: str) -> str:
        return os.path.realpath(os.path.join(os.path.dirname(self.path), os.path.expanduser(path)))

    def _location(self, root: str, path: str, place: str) -> str:
        if re.match(r"\w\w+://|pipe:|[A-Za-z]:[\\/]", path) or "\0" in path or path.endswith("|"):
            raise UserError(
                f"{self.path}, {place}: {path!r} is not a file's path on this machine, and nothing is fetched or run. "
                "Store the audio in a file, and give its path."
            )
        return os.path.normpath(os.path.join(root, os.path.expanduser(path)))

    def _group(self, written: str) -> str:
        """An id that has a namespace of its own, such as vctk:p232, keeps it."""
        written = unicodedata.normalize("NFC", written)
        return written if ":" in written else f"{self.namespace or self.name}:{written}"


def _common_folder(root: str, locations: list[str]) -> str:
    """With its last slash: `root` if it holds every file, or else the deepest folder that does."""
    # What the first and the last in order share, all share.
    shared = os.path.commonpath([os.path.dirname(min(locations)), os.path.dirname(max(locations))])
    return os.path.join(root if Path(shared).is_relative_to(root) else shared, "")
