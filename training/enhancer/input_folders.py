"""The audio in a folder of inputs, and what it holds beside that."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...common.files import Location, address_of, without_credentials
from ...recipes.corpora.tree import HARMLESS, AudioFile, walk
from .provenance import MAKERS

CHAPTER_TRANSCRIPTS = (".trans.txt", ".trans.tsv")  # LibriSpeech's and LibriTTS's.


def location_of(file: AudioFile, folder: Location) -> Location:
    """Of a file that `walk` found in `folder`."""
    return Path(file.location) if isinstance(folder, Path) else folder / file.path


def audio_inputs(folder: Location) -> list[Location]:
    """The files that may be audio. Broken links are among them, so that reading reports them."""
    return [location_of(file, folder) for file in walk(address_of(folder)) if file.skip_reason not in HARMLESS]


def transcripts_among(files: Sequence[AudioFile]) -> list[AudioFile]:
    """Those that a build would read for the audio beside them."""
    beside = {file.transcript for file in files if not file.skip_reason}
    others = (file for file in files if file.skip_reason == "not_audio")
    return [file for file in others if file.location in beside or file.path.endswith(CHAPTER_TRANSCRIPTS)]


def note_others(folder: Location) -> str | None:
    others, files = defaultdict(list), list(walk(address_of(folder)))
    transcripts = set(transcripts_among(files))
    for file in files:
        if file.skip_reason in HARMLESS and not file.path.endswith(MAKERS) and file not in transcripts:
            others[file.skip_reason].append(file.path)
    counts = "; ".join(f"{len(paths):,} {reason}, such as {paths[0]}" for reason, paths in sorted(others.items()))
    return f"Passed over in {without_credentials(folder)}: {counts}." if others else None
