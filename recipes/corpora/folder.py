"""Any folder of audio files, grouped by its first level of folders or by a pattern."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import field_validator

from ..errors import UserError
from .base import Listing, Skip, SourceFile, StoredSource, Workspace

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64", ".sph"}
)
# Audio that libsndfile cannot decode. It is reported, so that it is not lost in silence.
UNSUPPORTED_SUFFIXES = frozenset({".m4a", ".m4b", ".mp4", ".aac", ".wma", ".webm", ".amr", ".ape", ".wv", ".mka"})


class FolderSource(StoredSource):
    corpus: Literal["folder"]
    role: Literal["speech", "noise", "rir"]
    group_pattern: str | None = None
    language: str | None = None

    @field_validator("group_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and re.compile(pattern).groups != 1:
                raise ValueError("needs exactly one pair of parentheses, around the group's id: '^([^_]+)_'.")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return pattern

    def listing(self, workspace: Workspace) -> Listing:
        self.check()
        root, listing = Path(self.path), Listing()
        for location, transcript in _walk(root, frozenset()):
            path = printable(location.relative_to(root).as_posix())
            if location.is_dir():
                listing.skipped.append(Skip(path, "hidden_folder"))
            elif location.name.startswith("._"):
                listing.skipped.append(Skip(path, "sidecar"))
            elif location.suffix.lower() in UNSUPPORTED_SUFFIXES:
                listing.skipped.append(Skip(path, "unsupported_format"))
            else:
                text = _read_transcript(transcript) if transcript and self.role == "speech" else None
                group = f"{self.name}:{self._group_id(path)}"
                listing.files.append(SourceFile(str(location), path, group, self.language, text))
        return listing

    def _group_id(self, path: str) -> str:
        # macOS decomposes accents and others compose them; both spellings are one speaker.
        path = unicodedata.normalize("NFC", path)
        if self.group_pattern is not None:
            if not (match := re.search(self.group_pattern, path)) or not match[1]:
                raise UserError(
                    f"Source {self.name}: group_pattern '{self.group_pattern}' captures nothing in {path}. "
                    "It must match every file's path under the source's folder."
                )
            return match[1]
        folder, slash, _ = path.partition("/")
        if slash:
            return folder
        if self.role == "speech":
            raise UserError(
                f"Source {self.name}: cannot tell who speaks in {path}. Put each speaker's files in a folder of "
                "their own, or set group_pattern, such as '^([^_]+)_' for p225_001.wav."
            )
        return PurePosixPath(path).stem


def audio_files(folder: Path) -> list[Path]:
    """The audio files under a folder, without sidecars and hidden folders."""
    return [path for path, _ in _walk(folder, frozenset()) if not path.is_dir() and not path.name.startswith("._")]


def printable(path: str) -> str:
    """A file name that is not UTF-8, with its stray bytes escaped so that JSON and Parquet can hold it."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[tuple[Path, Path | None]]:
    """Audio files, each with the `.txt` beside it, and the hidden folders that were not entered."""
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    entries = sorted(folder.iterdir())
    transcripts = {entry.stem: entry for entry in entries if entry.suffix.lower() == ".txt"}
    for entry in entries:
        if not entry.is_dir():
            if entry.suffix.lower() in AUDIO_SUFFIXES or entry.suffix.lower() in UNSUPPORTED_SUFFIXES:
                yield entry, transcripts.get(entry.stem)
        elif entry.name.startswith("."):
            yield entry, None
        else:
            yield from _walk(entry, ancestors | {real})


def _read_transcript(path: Path) -> str | None:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path}: this transcript is not UTF-8. Save it as UTF-8.") from None
    return " ".join(text.split()) or None
