"""Enhances, scores and compares systems on the same clips."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from ...pipeline.executor.ray_executor import Executor
from ...recipes.corpora.tree import printable
from ...recipes.errors import UserError
from ...recipes.seeding import digest
from ..enhancer.input_folders import note_others
from .clips import NOISE_ONLY, Folders, ScoredClip, Splits
from .delays import constant_delay, find_lag
from .enhancing import Run
from .figures import draw_spectrograms, draw_steps
from .folder import AUDIO, SPECTROGRAMS, STEPS, claim_folder, write_results
from .inspection import inspect_files
from .leakage import check_leakage
from .measurements import Measurements
from .metrics import METRICS, Scoring
from .metrics.scorer import Scorer, Version, applies
from .origins import check_origin
from .page import write_page
from .results import CLEAN, FEW_SPEAKERS, UNPROCESSED, Example, Failure, Results, Score
from .sounds import RATE, read_as_it_is
from .summary import CLEAN_INPUTS, Scores, find_subsets, scored_by_all, summarise
from .systems import System, steps_series

EXAMPLES = 4


@dataclass(frozen=True)
class Contestant:
    """One seed of a system, with its version of each clip."""

    name: str
    source: str  # The run or folder, as it was given.
    files: list[Path]
    run: Run | None = None
    delay: float = 0  # In samples, as scored.


def evaluate(
    executor: Executor,
    source: Splits | Folders,
    systems: Sequence[System],
    out: Path,
    scoring: Scoring = Scoring(),  # noqa: B008
    seed: int = 0,
) -> Results:
    """Writes the results to `out`, reusing the audio and scores that it holds.

    `seed` is of the starting noise and the bootstrap.
    """
    scoring.check()
    runs, notes = _find_runs(systems, source, seed)
    estimates = [system.estimates for system in systems if system.estimates]
    folders = estimates if isinstance(source, Splits) else [*source.folders, *estimates]
    with claim_folder(out, [*source.folders, *estimates], executor) as cache:
        audio_folder = out.absolute() / AUDIO
        clips = source.clips(audio_folder, executor.progress)
        subsets = find_subsets(clips)
        if CLEAN_INPUTS in subsets and not subsets["all"].all():
            notes.append(f"{subsets[CLEAN_INPUTS].sum():,} clean input(s) count only in the subset {CLEAN_INPUTS}.")
        entries = _entries(systems, runs, source, clips, audio_folder, executor.device)
        scoring, left_out = _applicable(scoring, clips)
        scorer = Scorer(scoring, measurements := Measurements(executor, cache))
        # What can be refused comes before the runs' long work.
        given = [entry.files for entry in entries if not entry.run]
        blank, found = inspect_files(clips, given, measurements)
        notes += [*found, *filter(None, map(note_others, dict.fromkeys(folders)))]
        entries = [entry if entry.run else _with_delay(entry, clips, measurements) for entry in entries]
        for entry in entries:
            if not entry.run and entry.name != UNPROCESSED:
                notes += check_origin(entry.source, clips, entry.files, entry.delay, measurements)
        for entry in entries:
            if entry.run:
                entry.run.enhance(clips, entry.files, executor, f"Enhancing with {entry.name}")
        entries = [_with_delay(entry, clips, measurements) if entry.run else entry for entry in entries]
        versions = [Version(*pair, entry.delay) for entry in entries for pair in zip(clips, entry.files, strict=True)]
        flat = scorer.score(versions, blank)
        scores = {metric: _by_system(flat[metric], entries) for metric in scoring.metrics}

        rows = list(_rows(scores, entries, clips))
        summaries = [summarise(metric, own, clips, subsets, seed) for metric, own in scores.items()]
        results = Results(
            folder=out,
            systems=(names := list(dict.fromkeys(entry.name for entry in entries))),
            metrics=list(scoring.metrics),
            subsets=list(subsets),
            num_files=len(clips),
            summary=sorted(
                (mean for means, _ in summaries for mean in means),
                key=lambda mean: (names.index(mean.system), list(subsets).index(mean.subset)),
            ),
            differences=[difference for _, differences in summaries for difference in differences],
            failures=[
                Failure(row["system"], row["run"], row["file"], row["metric"], row["failure"], row["value"])
                for row in rows
                if row["failure"]
            ],
            models=scorer.models,
            notes=list(dict.fromkeys([*notes, *left_out, *_notes(entries, clips, source)])),
            examples=list(islice(_examples(entries, clips, seed), EXAMPLES)),
            by=list(clips[0].columns),
        )
        results = replace(results, figures=_draw(results, entries))
        write_results(results, rows, _describe(results, entries, source, seed))
        write_page(results)
    return results


def prepare(executor: Executor, source: Splits, out: Path, scoring: Scoring) -> None:
    """Claims `out` and fetches the metrics' models, for a caller with long work to do before `evaluate`."""
    with claim_folder(out, source.folders, executor) as cache:
        Scorer(scoring, Measurements(executor, cache))


def _find_runs(systems: Sequence[System], source: Splits | Folders, seed: int) -> tuple[list[Run | None], list[str]]:
    runs: list[Run | None] = []
    notes = []
    for system in systems:
        if system.run is None:
            runs.append(None)
            continue
        if not isinstance(source, Splits):
            raise UserError(
                f"{system.run} needs --data. To score it on files, give --estimate what `noisemill enhance` makes."
            )
        runs.append(run := Run.find(system, source, seed))
        notes += check_leakage(system.run, info := run.info, source)
        if info.step < info.total_steps:
            notes.append(f"{system.run} holds the weights of step {info.step:,} of {info.total_steps:,}.")
    return runs, notes


def _entries(
    systems: Sequence[System],
    runs: Sequence[Run | None],
    source: Splits | Folders,
    clips: Sequence[ScoredClip],
    audio: Path,
    device: str,
) -> list[Contestant]:
    """The input first, and each system's seeds together."""
    by_name: dict[str, list[Contestant]] = defaultdict(list)
    if noisy := [clip.noisy for clip in clips if clip.noisy]:
        by_name[UNPROCESSED].append(Contestant(UNPROCESSED, "", noisy))
    for system, run in zip(systems, runs, strict=True):
        given = system.run or system.estimates
        assert given is not None
        files = run.outputs(clips, audio, device) if run else source.pair(clips, given)
        if any(files[0].resolve() == other.files[0].resolve() for other in by_name[system.name]):
            raise UserError(f"{given} is given twice for {system.name}, and would count as two seeds. Give it once.")
        by_name[system.name].append(Contestant(system.name, printable(str(given)), files, run))
    if not by_name:
        raise UserError("There is nothing to score. Give --estimate or --noisy.")
    return [entry for own in by_name.values() for entry in own]


def _with_delay(entry: Contestant, clips: Sequence[ScoredClip], measurements: Measurements) -> Contestant:
    jobs = [(clip.clean, file) for clip, file in zip(clips, entry.files, strict=True) if clip.clean]
    return replace(entry, delay=constant_delay(measurements.apply(find_lag, jobs, "Aligning")))


def _applicable(scoring: Scoring, clips: Sequence[ScoredClip]) -> tuple[Scoring, list[str]]:
    """Without the metrics that no clip has a reference for, and a note of those that some lack one for."""
    counts = {name: sum(applies(name, clip, scoring) for clip in clips) for name in scoring.metrics}
    spoken = [clip for clip in clips if clip.mixture != NOISE_ONLY]
    of_speech = [name for name in counts if not METRICS.find(name).is_of_noise_alone]
    if not any(counts.values()):
        if not spoken:
            raise UserError("Every sample holds noise alone, which only the metric attenuation scores.")
        if not of_speech:
            raise UserError("attenuation scores a dataset's samples of noise alone, and there are none.")
        raise UserError(
            f"{', '.join(of_speech)}: these need clean references, and there are none. Use the dnsmos metrics."
        )
    if scoring.true_text and "transcript" in scoring.measures and not any(clip.text for clip in clips):
        raise UserError("--true-text: no file has a text. Put a .txt beside each clean file, or leave the option out.")
    notes = []
    if lacking := [name for name in of_speech if counts[name] < len(spoken)]:
        without = sum(clip.clean is None for clip in spoken)
        notes.append(f"{without:,} of {len(spoken):,} files have no reference, which {', '.join(lacking)} would need.")
    if unspoken := len(clips) - len(spoken):
        notes.append(f"{unspoken:,} file(s) hold noise alone, which only the metric attenuation scores.")
    return replace(scoring, metrics=tuple(name for name, count in counts.items() if count)), notes


def _by_system(flat: Sequence[Score | None], entries: Sequence[Contestant]) -> Scores:
    scores, remaining = defaultdict(list), iter(flat)
    for entry in entries:
        scores[entry.name].append(list(islice(remaining, len(entry.files))))
    return scores


def _rows(
    scores: Mapping[str, Scores], entries: Sequence[Contestant], clips: Sequence[ScoredClip]
) -> Iterator[dict[str, Any]]:
    for metric, by_system in scores.items():
        compared = scored_by_all(by_system).tolist()
        for entry, own in zip(entries, (seed for seeds in by_system.values() for seed in seeds), strict=True):
            for clip, score, is_compared in zip(clips, own, compared, strict=True):
                if score:
                    place = {"system": entry.name, "run": entry.source, "file": clip.name, "metric": metric}
                    yield {**vars(clip), **vars(score), **place, "is_compared": is_compared}


def _notes(entries: Sequence[Contestant], clips: Sequence[ScoredClip], source: Splits | Folders) -> Iterator[str]:
    names = [entry.name for entry in entries]
    speakers = len({clip.speaker for clip in clips if clip.mixture != NOISE_ONLY})
    for entry in entries:
        if entry.delay:
            seed = f" ({entry.source})" * (names.count(entry.name) > 1)
            offset = f"{round(1000 * abs(entry.delay) / RATE, 2):g} ms {'late' if entry.delay > 0 else 'early'}"
            yield f"{entry.name}{seed} is {offset}. That constant delay was removed before scoring."
    if UNPROCESSED not in names:
        yield "There is no row for the unprocessed input. Give --noisy for one."
    if seeds := [f"{name} {names.count(name)}" for name in dict.fromkeys(names) if names.count(name) > 1]:
        yield f"± is the standard deviation over seeds ({', '.join(seeds)})."
    if len(set(names)) == 1:
        return
    if isinstance(source, Folders) and source.speaker_pattern is None:
        yield (
            f"The file names suggest {speakers:,} speaker(s), such as {clips[0].speaker}, and intervals resample "
            "those. If that is wrong, give --speaker-pattern."
        )
    if 0 < speakers < FEW_SPEAKERS:
        yield f"With {speakers} speaker(s), the intervals say little about other speakers."


def _examples(entries: Sequence[Contestant], clips: Sequence[ScoredClip], seed: int) -> Iterator[Example]:
    """By chance and never by score, with references first. Every version of each can be read."""
    for number, clip in sorted(enumerate(clips), key=lambda own: (not own[1].clean, digest(seed, own[1].name))):
        audio = {CLEAN: clip.clean} if clip.clean else {}
        for entry in entries:
            audio.setdefault(entry.name, entry.files[number])
        if any(read_as_it_is(path) is None for path in audio.values()):
            continue
        snr = None if clip.snr_db is None else f"SNR {clip.snr_db:z.0f} dB"
        facts = (clip.split, clip.speaker, snr, clip.is_reverberant and "reverberant", f"{clip.seconds:.1f} s")
        yield Example(clip.name, ", ".join(fact for fact in facts if fact and fact != clip.name), audio)


def _draw(results: Results, entries: Sequence[Contestant]) -> dict[str, Path]:
    figures, samplings = {}, defaultdict(list)
    for name in (SPECTROGRAMS, STEPS):  # An earlier call's would not be of these systems.
        (results.folder / name).unlink(missing_ok=True)
    if results.examples:
        figures["spectrograms"] = results.folder / SPECTROGRAMS
        draw_spectrograms(results.examples[0], figures["spectrograms"])
    for entry in entries:
        if entry.run:
            samplings[entry.name].append((entry.run.sha256, asdict(entry.run.sampling)))
    if series := steps_series(samplings):
        figures["steps"] = results.folder / STEPS
        draw_steps(results, series, figures["steps"])
    return figures


def _describe(results: Results, entries: Sequence[Contestant], source: Splits | Folders, seed: int) -> dict[str, Any]:
    systems = [
        {"name": entry.name, "source": entry.source, "audio": entry.files[0].parent}
        | {"delay_ms": 1000 * entry.delay / RATE}
        | ({"weights_sha256": entry.run.sha256, "sampling": asdict(entry.run.sampling)} if entry.run else {})
        for entry in entries
    ]
    return {
        "scored_on": asdict(source) | ({"names": source.chosen} if isinstance(source, Splits) else {}),
        "files": results.num_files,
        "seed": seed,
        "models": results.models,
        "systems": systems,
        "notes": results.notes,
    }
