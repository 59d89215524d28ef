"""Refuses to score a system on what it trained on, and says which systems could not be checked."""

from collections.abc import Sequence

from ....common.errors import UserError
from ....common.files import Location, address_of
from ....pipeline.building.sources.holdings import holdings_of_files
from ....pipeline.dataset.provenance.holdings import RECORDINGS, Holdings
from ....pipeline.dataset.provenance.leaks import find_leaks
from ....pipeline.executor.ray_executor import Executor
from ....recipes.corpora.base import Pair, SourceFile
from ...enhancer.provenance import makers_of
from ...trainer.checkpoint import RunInfo, read_header
from ...trainer.trained_on import trained_on
from ..inputs.clips import Folders, ScoredClip, Splits
from ..systems.naming import System
from .opening import open_holdings

ADVICE = (
    "Scores there would flatter it. Score on other data, or build with --reuse of the dataset that it trained on, "
    "which keeps each group in its split."
)


def check_training_data(name: object, trained: Sequence[Holdings], splits: Splits) -> list[str]:
    """Returns what a reader of the scores should know: doubts, and sharing that the recipe declares."""
    return _check(name, trained, splits.data, splits.holdings, splits.chosen)


def check_run(system: System, splits: Splits, executor: Executor) -> list[str]:
    assert system.run
    parts = trained_on(system.run)
    if (gaps := [part.terms.gaps[0] for part in parts if part.terms.is_unrecorded]) and not system.trained_on:
        raise UserError(
            f"A leak from {system.run} cannot be ruled out. {gaps[0]} Put that run's {RECORDINGS} beside its weights "
            f"(for format 3 or older, its splits.csv), or name its data with --trained-on {system.name}=DATASET."
        )
    parts = [part for part in parts if not part.terms.is_unrecorded]
    return check_training_data(system.run, [*parts, *_declared(system, splits, executor)], splits)


def check_estimates(
    systems: Sequence[System], source: Splits | Folders, clips: Sequence[ScoredClip], executor: Executor
) -> list[str]:
    """Those that `noisemill enhance` made are checked against its run, if that is still where it was."""
    notes, scored = [], None
    for system in systems:
        if not (folder := system.estimates):
            continue
        makers = makers_of(folder, source.pair(clips, folder))
        runs = [maker.weights for maker in makers if maker and _is_unchanged(maker.weights, maker.record)]
        parts = [*(part for run in runs for part in trained_on(run)), *_declared(system, source, executor)]
        if not system.trained_on and len(runs) < len(makers):
            notes.append(
                f"{system.name} was not checked for leaks, since what it trained on is not known. Name its run or "
                f"its data with --trained-on {system.name}=PATH."
            )
        if parts and isinstance(source, Splits):
            notes += check_training_data(system.name, parts, source)
        elif parts and isinstance(source, Folders) and source.folders:
            scored = scored or holdings_of_files("scored", _files_of(clips), executor, parts)
            notes += _check(system.name, parts, source.listed, scored)
        elif parts:
            notes.append(f"{system.name} was not checked for leaks, which takes --clean or --noisy.")
    return notes


def _check(
    name: object, trained: Sequence[Holdings], data: object, held_out: Holdings, splits: Sequence[str] | None = None
) -> list[str]:
    verdict = find_leaks(trained, held_out, splits=splits)
    verdict.refuse_leaks(name, data, ADVICE)
    return [*verdict.doubts(name, data), *(note for split in verdict.splits.values() for note in split.notes)]


def _declared(system: System, source: Splits | Folders, executor: Executor) -> list[Holdings]:
    beside = [source.holdings] if isinstance(source, Splits) and system.trained_on else []
    opened = (open_holdings({"trained": given}, lambda: executor, beside) for given in system.trained_on)
    return [part for parts in opened for part in parts["trained"]]


def _is_unchanged(weights: Location, record: str | None) -> bool:
    return weights.is_file() and read_header(weights, RunInfo).groups_sha256 == record


def _files_of(clips: Sequence[ScoredClip]) -> list[SourceFile]:
    """A clip's input and reference are a pair, and so show its noise. Each is also a file that may be a copy."""
    files = []
    for clip in clips:
        noisy, clean = (address_of(path.absolute()) if path else None for path in (clip.noisy, clip.clean))
        files += [SourceFile(clean, f"clean/{clip.name}", clip.speaker)] if clean else []
        files += [SourceFile(noisy, f"noisy/{clip.name}", clip.speaker, pair=Pair(clean))] if noisy else []
    return files
