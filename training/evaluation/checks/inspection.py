"""Looks at the files that were given before any is scored, and refuses a wrong scale."""

from collections.abc import Sequence

from ....common.errors import UserError
from ....common.files import Location
from ..inputs.clips import NOISY, SILENT_TARGETS, ScoredClip
from ..inputs.pairing import name_some
from ..measuring.measurements import Measurements
from ..measuring.sounds import inspect


def inspect_files(
    clips: Sequence[ScoredClip], folders: Sequence[Sequence[Location]], measurements: Measurements
) -> tuple[set[ScoredClip], list[str]]:
    """The clips whose input, or else reference, is unusable, and notes. `folders` holds each system's files."""
    unspoken = {files[row] for files in folders for row, clip in enumerate(clips) if clip.mixture in SILENT_TARGETS}
    folders = [[clip.clean for clip in clips if clip.clean], *folders]
    paths = list(dict.fromkeys(path for files in folders for path in files))
    facts = dict(zip(paths, measurements.apply(inspect, [(path,) for path in paths], "Reading"), strict=True))
    for files in folders:
        if loud := [path for path in files if facts[path].get("is_too_loud")]:
            raise _wrong_scale(loud, facts[loud[0]]["failure"], "Divide 16-bit values by 32,768 before saving them")
        # A few such files are only a system's failures.
        faint = [path for path in files if facts[path].get("is_faint") and path not in unspoken]
        if 2 * len(faint) > len(files):
            raise _wrong_scale(faint, "the audio is fainter than one step of 16 bits", "Save it with full scale at 1")
    given = {clip: [facts[path] for path in (clip.noisy, clip.clean) if path] for clip in clips}
    blank = {clip for clip, sides in given.items() if sides and "failure" in sides[0]}
    several = sum(measured.get("channels", 1) > 1 for measured in facts.values())
    notes = [f"Of files with several channels ({several:,}), the one with the voice is scored."] * bool(several)
    hashes = {clip.name: [side.get("hash") for side in sides] for clip, sides in given.items() if clip.mixture == NOISY}
    if same := [name for name, pair in hashes.items() if len(pair) == 2 and pair[0] and pair[0] == pair[1]]:
        notes.append(f"Inputs that equal their references lift the input's means: {len(same):,} ({name_some(same)}).")
    return blank, notes


def _wrong_scale(files: Sequence[Location], reason: str, fix: str) -> UserError:
    others = f", as have {len(files) - 1:,} more" * (len(files) > 1)
    return UserError(f"{files[0]} has the wrong scale{others}: {reason}. {fix}.")
