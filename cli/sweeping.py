"""`sweep`, with its list of runs and its table."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ..pipeline.dataset.folder import Dataset
from ..recipes.out_folders import refuse_url
from ..training.evaluation.clips import Splits
from ..training.evaluation.evaluate import evaluate, prepare
from ..training.evaluation.leakage import check_training_data
from ..training.evaluation.systems import System
from ..training.sweeps.grid import load_experiment
from ..training.sweeps.runs import plan_jobs, train_all
from ..training.trainer.job import Job
from .cluster import start_executor
from .evaluating import show_results
from .output import say


def sweep_and_report(
    file: str,
    overrides: Sequence[str],
    data: Sequence[str],
    splits: Splits,
    out: Path,
    dry_run: bool,
    workers: int | None,
    address: str | None,
    device: str | None = None,
    gpus: int | None = None,
) -> None:
    refuse_url(out)
    experiment = load_experiment(file, overrides)
    trials = list(zip(experiment.trials, plan_jobs(experiment.trials, data, out / "runs"), strict=True))
    systems = [System(trial.system, job.run, asdict(trial.config.sampling)) for trial, job in trials]
    jobs: dict[str, Job] = {}
    for trial, job in trials:
        if all(job.run != other.run for other in jobs.values()):
            jobs[trial.label] = job
    experiment.scoring.check()
    for folder in {job.data for job in jobs.values()}:
        check_training_data(Dataset(folder), splits)
    for trial, job in trials:
        say(f"{trial.label}: {out / 'runs' / job.run.name}")
    say(f"{len(jobs):,} run(s), scored on {', '.join(splits.chosen)} of {splits.data}.")
    if dry_run:
        return
    with start_executor(workers, address, device, gpus) as executor:
        prepare(executor, splits, scores := out / "scores" / experiment.name, experiment.scoring)
        train_all(jobs, executor)
        results = evaluate(executor, splits, systems, scores, experiment.scoring)
    show_results(results)
