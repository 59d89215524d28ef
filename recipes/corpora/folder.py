"""Any folder of audio files, grouped by its first level of folders or by a pattern."""

import unicodedata
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field

from ...common.errors import UserError
from .base import Listing, Skip, SourceFile, Workspace
from .file_kinds import has_audio_suffix
from .identity import NamedSource
from .tree import HARMLESS, one_line, read_text, walk


class FolderSource(NamedSource):
    """All the audio under the folder `path`, at any depth and through links. The first folder below `path` is a file's
    group, and a noise or an RIR that lies directly in `path` is a group of its own. A UTF-8 `.txt` beside a speech file
    is its transcript.
    """

    keep_apart_pattern = r"^([^/]+?)(?:/|\.\w+$)"
    role: Literal["speech", "noise", "rir"]
    language: str | None = Field(
        default=None, description="The language of its speech, such as `en`, which is copied to each sample."
    )

    def listing(self, workspace: Workspace) -> Listing:
        self._check_path(tree := workspace.tree)
        listing, stems, transcripts, skipped = Listing(), {}, set(), []
        files = list(walk(self.path, tree=tree))
        if self.role == "speech":
            tree.fetch_ahead(file.transcript for file in files if file.transcript and not file.skip_reason)
        for file in files:
            if file.skip_reason:
                skipped.append((file.location, Skip(file.path, file.skip_reason)))
                continue
            try:
                # macOS decomposes accents and others compose them; both spellings are one speaker.
                group_id = self._group_id(unicodedata.normalize("NFC", file.path))
            except UserError:
                if has_audio_suffix(file.path):
                    raise
                # It may be no audio at all, so it need not stop the build.
                skipped.append((file.location, Skip(file.path, "unexpected_name")))
                continue
            group, text = self._group(group_id) if self.speaker else f"{self.name}:{group_id}", None
            if file.transcript and self.role == "speech":
                text = one_line(read_text(file.transcript, tree))
                transcripts.add(file.transcript)
            if self.group_pattern is None and not self.speaker and "/" not in file.path:
                stems[group] = group_id
            listing.files.append(SourceFile(file.location, file.path, group, self.language, text))
        listing.skipped = [skip for location, skip in skipped if location not in transcripts]
        listing.pieces = self._pieces(stems, listing)
        return listing

    def _group_id(self, path: str) -> str:
        if self.speaker:
            return self.speaker
        if self.group_pattern is not None:
            return self._captured(self.group_pattern, path)
        folder, slash, _ = path.partition("/")
        if slash:
            return folder
        if self.role == "speech":
            raise UserError(
                f"Source {self.name}: cannot tell who speaks in {path}. Put each speaker's files in a folder of "
                "their own, or set group_pattern, such as '^([^_]+)_' for p225_001.wav. If one person speaks in all, "
                "name them with the source's `speaker`."
            )
        return PurePosixPath(path).stem


def audio_files(folder: Path) -> list[Path]:
    """The files under a folder that may be audio. Broken links are among them, so that reading reports them."""
    return [Path(file.location) for file in walk(str(folder)) if file.skip_reason not in HARMLESS]
