"""Any folder of audio files, grouped by its first level of folders or by a pattern."""

import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import field_validator

from ..errors import UserError
from .base import Listing, SourceFile, StoredSource, Workspace
from .tree import one_line, read_text, usable_audio, walk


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
        listing = Listing()
        for file in usable_audio(self.path, listing.skipped):
            text = one_line(read_text(file.transcript)) if file.transcript and self.role == "speech" else None
            group = f"{self.name}:{self._group_id(file.path)}"
            listing.files.append(SourceFile(file.location, file.path, group, self.language, text))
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
    return [Path(file.location) for file in walk(str(folder)) if file.skip_reason not in ("sidecar", "hidden_folder")]
