"""Each system's version of each clip."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....common.errors import UserError
from ....common.files import Location, full_name, without_credentials
from ....recipes.corpora.tree import printable
from ..inputs.clips import Folders, ScoredClip, Splits
from ..measuring.delays import constant_delay, find_lag
from ..measuring.measurements import Measurements
from ..results import UNPROCESSED
from .enhancing import Run
from .naming import System


@dataclass(frozen=True)
class SystemOutput:
    """One seed of a system, with its version of each clip."""

    name: str
    source: str  # The run or folder, as it was given.
    files: list[Location]
    run: Run | None = None
    delay: float = 0  # In samples at RATE.


def list_outputs(
    systems: Sequence[System],
    runs: Sequence[Run | None],
    source: Splits | Folders,
    clips: Sequence[ScoredClip],
    audio: Location,
    device: str,
) -> list[SystemOutput]:
    """The input first, and each system's seeds together."""
    by_name: dict[str, list[SystemOutput]] = defaultdict(list)
    if noisy := [clip.noisy for clip in clips if clip.noisy]:
        by_name[UNPROCESSED].append(SystemOutput(UNPROCESSED, "", noisy))
    for system, run in zip(systems, runs, strict=True):
        given = system.run or system.estimates
        assert given is not None
        files = run.outputs(clips, audio, device) if run else source.pair(clips, given)
        if any(full_name(files[0]) == full_name(other.files[0]) for other in by_name[system.name]):
            raise UserError(f"{given} is given twice for {system.name}, and would count as two seeds. Give it once.")
        by_name[system.name].append(SystemOutput(system.name, printable(without_credentials(given)), files, run))
    if not by_name:
        raise UserError("There is nothing to score. Give --estimate or --noisy.")
    return [output for seeds in by_name.values() for output in seeds]


def with_delay(output: SystemOutput, clips: Sequence[ScoredClip], measurements: Measurements) -> SystemOutput:
    jobs = [(clip.clean, file, clip.sample_rate) for clip, file in zip(clips, output.files, strict=True) if clip.clean]
    return replace(output, delay=constant_delay(measurements.apply(find_lag, jobs, "Aligning")))
