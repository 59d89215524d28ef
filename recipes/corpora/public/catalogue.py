"""What is published of a corpus: its subsets, how each is recognised on disk, and the archives that hold it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..base import Role

MB, GB = 10**6, 10**9
# In a corpus's folder: partial archives, and a marker for each one that has yet to be unpacked.
DOWNLOADS = ".downloads"


@dataclass(frozen=True)
class Archive:
    url: str
    size: int  # In bytes. Often rounded, so it is shown but never enforced.
    checksum: str | None = None  # `md5:HEX` or `sha256:HEX`.
    pieces: tuple[str, ...] = ("",)  # The URL's suffixes, where the archive was cut up.
    file_name: str | None = None  # Where the URL does not end in it.
    may_end_early: bool = False  # The tar is published so, and fetching it again would not help.

    @property
    def name(self) -> str:
        return self.file_name or self.url.rpartition("/")[2]

    def pending_marker(self, folder: Path) -> Path:
        return folder / DOWNLOADS / f"{self.name}.pending"


@dataclass(frozen=True)
class Subset:
    """`landmark` and `companions` are regular expressions for the end of a path, at any depth in the corpus."""

    role: Role
    landmark: str
    archives: tuple[Archive, ...] = ()  # Without any, the corpus's manual steps apply.
    companions: tuple[str, ...] = ()  # References, transcripts and metadata that lie apart from the audio.
    is_default: bool = True

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.landmark, *self.companions)


@dataclass(frozen=True)
class Catalogue:
    title: str
    layout: tuple[str, ...]  # Example paths, for the error about a wrong folder.
    subsets: Mapping[str, Subset]
    notice: str | None = None  # Shown before downloading.
    manual_steps: str = ""  # With {folder} for the corpus's folder.
    ignored_folders: str | None = None  # A regular expression for the names of another edition's folders.

    @property
    def patterns(self) -> set[str]:
        """Those of all subsets. A search for some takes them all, since it does not enter a folder that it knows."""
        return {pattern for subset in self.subsets.values() for pattern in subset.patterns}
