"""The audio in a folder of inputs, and what it holds beside that."""

from collections import defaultdict
from pathlib import Path

from ...common.files import Location, address_of, without_credentials
from ...recipes.corpora.tree import HARMLESS, AudioFile, walk
from .provenance import MAKERS


def location_of(file: AudioFile, folder: Location) -> Location:
    """Of a file that `walk` found in `folder`."""
    return Path(file.location) if isinstance(folder, Path) else folder / file.path


def audio_inputs(folder: Location) -> list[Location]:
    """The files that may be audio. Broken links are among them, so that reading reports them."""
    return [location_of(file, folder) for file in walk(address_of(folder)) if file.skip_reason not in HARMLESS]


def note_others(folder: Location) -> str | None:
    others = defaultdict(list)
    for file in walk(address_of(folder)):
        if file.skip_reason in HARMLESS and not file.path.endswith(MAKERS):
            others[file.skip_reason].append(file.path)
    counts = "; ".join(f"{len(paths):,} {reason}, such as {paths[0]}" for reason, paths in sorted(others.items()))
    return f"Passed over in {without_credentials(folder)}: {counts}." if others else None
