"""Refuses estimates that were made from other audio than the input that they are scored on.

A rebuild keeps its samples' keys whatever their mix, so a name proves nothing. The evidence is the tag that
`enhance` writes, the export that a file lies in, or else its sound, which tells only of a change of SNR.
"""

import json
from collections.abc import Sequence
from functools import cache

from ....common.errors import UserError
from ....common.files import Location, resolved
from ....pipeline.dataset.exporting.destination import SUMMARY
from ...enhancer.provenance import read_tag
from ..inputs.clips import ScoredClip
from ..inputs.pairing import name_some
from ..measuring.measurements import Measurements
from ..measuring.sounds import identify
from .remixes import is_remixed

LEAST_REMIXED_SHARE = 0.1  # Of the files. It is low, since reverberation hides a remix.


def check_origin(
    folder: str, clips: Sequence[ScoredClip], files: Sequence[Location], delay: float, measurements: Measurements
) -> list[str]:
    """Returns a note if nothing but their sound ties estimates to a dataset."""

    def refuse(names: Sequence[str], evidence: str) -> UserError:
        return UserError(
            f"{folder} was made from other audio than the input that it would be scored on. It has files that "
            f"{evidence}: {len(names):,} ({name_some(names)}). Run the system again on this input, which `noisemill "
            "export` writes for a dataset, or score it on the dataset or files that it was made from."
        )

    exports = _Exports()
    inputs = [clip.noisy or (clip.clean and exports.input_of(clip.clean)) for clip in clips]
    cases = [(clip, noisy, file) for clip, noisy, file in zip(clips, inputs, files, strict=True) if noisy]

    def hashes(paths: Sequence[Location]) -> list[str]:
        identities = measurements.apply(identify, [(path,) for path in paths], "Comparing inputs")
        return [identity["hash"] for identity in identities]

    tagged = [(clip, noisy, tag) for clip, noisy, file in cases if (tag := read_tag(file)) and tag != read_tag(noisy)]
    given = hashes([noisy for _, noisy, _ in tagged])
    if stale := [clip.name for (clip, _, tag), sha256 in zip(tagged, given, strict=True) if tag.source != sha256]:
        raise refuse(stale, "are what `noisemill enhance` made of other audio")

    unaffixed = [(clip, noisy, file.parent / clip.name.rpartition("/")[2]) for clip, noisy, file in cases]
    exported = [(clip, noisy, origin) for clip, noisy, file in unaffixed if (origin := exports.input_of(file))]
    given, theirs = hashes([noisy for _, noisy, _ in exported]), hashes([origin for *_, origin in exported])
    if stale := [clip.name for (clip, *_), one, other in zip(exported, given, theirs, strict=True) if one != other]:
        raise refuse(stale, "lie in the export of another build")

    mixed = [case for case in cases if case[0].clean and (case[0].split or exports.input_of(case[1]))]
    jobs = [(clip.clean, noisy, file, delay) for clip, noisy, file in mixed]
    verdicts = measurements.apply(is_remixed, jobs, "Comparing mixtures")
    stale = [clip.name for (clip, *_), verdict in zip(mixed, verdicts, strict=True) if verdict.get("is_remixed")]
    if stale and len(stale) >= LEAST_REMIXED_SHARE * len(mixed):
        raise refuse(stale, "come from the same speech and noise at another SNR")
    tied = {clip for clip, *_ in (*tagged, *exported)}
    note = (
        f"Nothing records which build {folder} was made from, so it was checked by its sound alone. "
        "Estimates that lie inside the export that they were made from are checked exactly."
    )
    return [note] * any(clip.split and clip not in tied for clip in clips)


class _Exports:
    def __init__(self) -> None:
        self._inputs_around = cache(self._find_inputs)

    def input_of(self, file: Location) -> Location | None:
        """The noisy audio of the same key, in the export that the file lies in."""
        key = file.name.partition(".")[0]
        paths = (folder / f"{key}.{suffix}" for folder, suffix in self._inputs_around(file.parent))
        return next((path for path in paths if path.is_file()), None)

    @staticmethod
    def _find_inputs(folder: Location) -> list[tuple[Location, str]]:
        for export in (folder := resolved(folder), *folder.parents):
            try:
                summary = json.loads((export / SUMMARY).read_bytes())
                return [(export / split / "noisy", summary["format"]) for split in summary["splits"]]
            except (OSError, ValueError, KeyError, TypeError):  # There is none, or it is another program's.
                continue
        return []
