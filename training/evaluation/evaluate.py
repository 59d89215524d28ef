"""Enhances, scores and compares systems on the same clips."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ...common.errors import UserError
from ...common.files import Location, without_credentials
from ...pipeline.executor.ray_executor import Executor
from ..enhancer.input_folders import note_others
from .checks.inspection import inspect_files
from .checks.leakage import check_estimates, check_run
from .checks.origins import check_origin
from .inputs.clips import SILENT_TARGETS, Folders, ScoredClip, Splits
from .measuring.measurements import Measurements
from .metrics import METRICS, Scoring
from .metrics.scorer import Scorer, Version, applies
from .report.commentary import choose_examples, describe, reading_notes
from .report.figures import draw_figures
from .report.folder import AUDIO, claim_folder, write_results
from .report.page import write_page
from .results import UNPROCESSED, Failure, Results, Score
from .summaries.summary import CLEAN_INPUTS, Scores, find_subsets, scored_by_all, summarise
from .systems.enhancing import Run
from .systems.fitting import fit_lengths
from .systems.naming import System
from .systems.outputs import SystemOutput, list_outputs, with_delay

EXAMPLES = 4


def evaluate(
    executor: Executor,
    source: Splits | Folders,
    systems: Sequence[System],
    out: Location,
    scoring: Scoring = Scoring(),  # noqa: B008
    seed: int = 0,
) -> Results:
    """Writes the results to `out`, reusing the audio and scores that it holds.

    `seed` is of the starting noise and the bootstrap.
    """
    scoring.check()
    runs, notes = _find_runs(systems, source, seed, executor)
    estimates = [system.estimates for system in systems if system.estimates]
    folders = estimates if isinstance(source, Splits) else [*source.folders, *estimates]
    with claim_folder(out, [*source.folders, *estimates], executor) as (cache, check_lock):
        audio_folder = out.absolute() / AUDIO
        clips = source.clips(audio_folder, executor.progress)
        if personal := next((run for run in runs if run and run.info.config.model.is_personal), None):
            clips = _enrolled(clips, personal, notes)
        subsets = find_subsets(clips)
        if CLEAN_INPUTS in subsets and not subsets["all"].all():
            notes.append(f"Clean inputs ({subsets[CLEAN_INPUTS].sum():,}) count only in the subset {CLEAN_INPUTS}.")
        outputs = list_outputs(systems, runs, source, clips, audio_folder, executor.device)
        scoring, left_out = _applicable(scoring, clips)
        scorer = Scorer(scoring, measurements := Measurements(executor, cache))
        # What can be refused comes before the runs' long work.
        given = [output.files for output in outputs if not output.run]
        blank, file_notes = inspect_files(clips, given, measurements)
        notes += [*file_notes, *filter(None, map(note_others, dict.fromkeys(folders)))]
        leak_notes = check_estimates(systems, source, clips, executor)
        outputs = [output if output.run else with_delay(output, clips, measurements) for output in outputs]
        for output in outputs:
            if not output.run and output.name != UNPROCESSED:
                notes += check_origin(output.source, clips, output.files, output.delay, measurements)
        for output in outputs:
            if output.run:
                output.run.enhance(clips, output.files, executor, f"Enhancing with {output.name}")
        outputs = [with_delay(output, clips, measurements) if output.run else output for output in outputs]
        fitted = fit_lengths(clips, outputs, measurements, audio_folder / "shortened")
        notes += fitted.notes
        versions = [
            Version(*pair, output.delay)
            for output, files in zip(outputs, fitted.files, strict=True)
            for pair in zip(clips, files, strict=True)
        ]
        flat = scorer.score(versions, blank, fitted.misfits)
        scores = {metric: _by_system(flat[metric], outputs) for metric in scoring.metrics}

        rows = list(_rows(scores, outputs, clips))
        summaries = [summarise(metric, by_system, clips, subsets, seed) for metric, by_system in scores.items()]
        notes, leak_notes = ([*map(without_credentials, lines)] for lines in (notes, leak_notes))
        results = Results(
            folder=out,
            systems=(names := list(dict.fromkeys(output.name for output in outputs))),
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
            notes=list(dict.fromkeys([*notes, *left_out, *reading_notes(outputs, clips, source), *leak_notes])),
            examples=list(islice(choose_examples(outputs, clips, seed), EXAMPLES)),
            by=list(clips[0].columns),
        )
        check_lock()
        results = replace(results, figures=draw_figures(results, outputs))
        write_results(results, rows, describe(results, outputs, source, seed))
        write_page(results)
    return results


def prepare(executor: Executor, source: Splits, out: Location, scoring: Scoring) -> None:
    """Claims `out` and fetches the metrics' models, for a caller with long work to do before `evaluate`."""
    with claim_folder(out, source.folders, executor) as (cache, _):
        Scorer(scoring, Measurements(executor, cache))


def _find_runs(
    systems: Sequence[System], source: Splits | Folders, seed: int, executor: Executor
) -> tuple[list[Run | None], list[str]]:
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
        notes += check_run(system, source, executor)
        if (info := run.info).step < info.total_steps:
            notes.append(f"{system.run} holds the weights of step {info.step:,} of {info.total_steps:,}.")
    return runs, notes


def _enrolled(clips: Sequence[ScoredClip], run: Run, notes: list[str]) -> list[ScoredClip]:
    if not (kept := [clip for clip in clips if clip.has_enrolment]):
        raise UserError(
            f"{run.weights} keeps one enrolled voice, and none of these samples has an enrolment. "
            "Build with groups.enrolment_seconds, or choose another --split."
        )
    if lacking := len(clips) - len(kept):
        notes.append(
            f"No system is scored on samples without an enrolment ({lacking:,}), since a personal model needs one."
        )
    return kept


def _applicable(scoring: Scoring, clips: Sequence[ScoredClip]) -> tuple[Scoring, list[str]]:
    """Without the metrics that no clip has a reference for, and a note of those that some lack one for."""
    counts = {name: sum(applies(name, clip, scoring) for clip in clips) for name in scoring.metrics}
    spoken = [clip for clip in clips if clip.mixture not in SILENT_TARGETS]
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
        notes.append(f"Files that hold noise alone ({unspoken:,}) are scored only by the metric attenuation.")
    return replace(scoring, metrics=tuple(name for name, count in counts.items() if count)), notes


def _by_system(flat: Sequence[Score | None], outputs: Sequence[SystemOutput]) -> Scores:
    scores, remaining = defaultdict(list), iter(flat)
    for output in outputs:
        scores[output.name].append(list(islice(remaining, len(output.files))))
    return scores


def _rows(
    scores: Mapping[str, Scores], outputs: Sequence[SystemOutput], clips: Sequence[ScoredClip]
) -> Iterator[dict[str, Any]]:
    for metric, by_system in scores.items():
        compared = scored_by_all(by_system).tolist()
        for output, of_output in zip(outputs, (seed for seeds in by_system.values() for seed in seeds), strict=True):
            for clip, score, is_compared in zip(clips, of_output, compared, strict=True):
                if score:
                    labels = {"system": output.name, "run": output.source, "file": clip.name, "metric": metric}
                    yield {**vars(clip), **vars(score), **labels, "is_compared": is_compared}
