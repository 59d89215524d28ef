"""Which runs a sweep needs, and their training: as many at once as Ray has GPUs, or else CPUs."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch
from pydantic import TypeAdapter

from ...common.devices import check_gpu_from_ray
from ...common.errors import UserError, message_of
from ...common.files import Location, address_of
from ...common.seeding import digest
from ...pipeline.dataset.folder import Dataset
from ...pipeline.executor.ray_executor import RETRIES, Executor, Node, get
from ...pipeline.executor.resources import Waiting
from ..models.vocoders import VOCODERS
from ..trainer.config import Config
from ..trainer.data_checks import checked_datasets
from ..trainer.downloads import download_models
from ..trainer.encoders import choose_encoders
from ..trainer.job import Job
from ..trainer.loop import run_job
from ..trainer.message_queue import POLL_SECONDS, RemoteSupervisor, start_queue
from ..trainer.run_folder import FREE_KEYS, MARKER, mark_folder
from ..trainer.stops import log_failure
from ..trainer.supervision import Stopped, Terminal
from ..trainer.training_data import describe_run
from .grid import Trial, dotted


def plan_jobs(trials: Sequence[Trial], data: Sequence[str], runs: Location, trust: Collection[str] = ()) -> list[Job]:
    """A job for each trial. Trials that would learn the same weights share one run."""
    datasets: dict[int, Dataset] = {}
    for dataset in map(Dataset, data):
        if (other := datasets.setdefault(dataset.sample_rate, dataset)) is not dataset:
            raise UserError(
                f"--data {other.folder} and {dataset.folder} are both at {dataset.sample_rate} Hz. "
                "Give one for each sample rate. One to score on goes in --test-data."
            )
    jobs: list[Job] = []
    checked = set()
    for trial in trials:
        config, rate = trial.config, trial.config.model.mel.sample_rate
        if rate not in datasets:
            raise UserError(f"{trial.system} trains at {rate} Hz. Add a --data that was built at that rate.")
        identity = digest(_what_is_learnt(config), datasets[rate].description.fingerprints)[:8]
        run = runs / f"{trial.config_name}-{identity}-seed-{config.seed}"
        jobs.append(
            job := Job(config, address_of(datasets[rate].folder), run, trust=tuple(trust)).with_absolute_paths()
        )
        if identity not in checked:
            try:
                checked_datasets(job)
            except UserError as error:
                raise UserError(f"{trial.system}: {error}") from None
            checked.add(identity)
    return jobs


def check_classes(jobs: Sequence[Job]) -> None:
    """Refuses, before any training, a vocoder or an encoder that scoring could not import."""
    for vocoder in {job.config.sampling.vocoder for job in jobs}:
        VOCODERS.find(vocoder)
    for job in {(job.data, *job.config.model.embeddings): job for job in jobs}.values():
        choose_encoders(describe_run(job, Dataset(job.data)), job.models, job.trust)


def _what_is_learnt(config: Config) -> dict[str, Any]:
    """Without defaults, so that a run is still found by a release that has more keys."""
    keys = dotted(TypeAdapter(Config).dump_python(config, mode="json", exclude_defaults=True, exclude={"seed"}))
    return {key: value for key, value in keys.items() if not key.startswith(FREE_KEYS)}


def train_all(jobs: Mapping[str, Job], executor: Executor) -> None:
    """By label. One that fails does not stop the others. A signal makes all save, and raises `Stopped`."""
    for job in jobs.values():
        if not executor.is_cluster:
            download_models(job)
        mark_folder(job.run)
    executor.require_shared(next(iter(jobs.values())).run / MARKER)
    executor.on_each_node(partial(_open_datasets, {job.data for job in jobs.values()}))
    use_gpu = executor.device == "cuda"
    at_once = min(len(jobs), executor.gpus if use_gpu else executor.cpus)
    cpus_each = 1 if executor.is_cluster else max(executor.cpus // at_once, 1)
    train = _train.options(num_cpus=cpus_each, num_gpus=int(use_gpu))
    progress, queue = executor.progress, start_queue()
    signals, terminals = Terminal(progress), {label: Terminal(progress, label) for label in jobs}
    bar, waiting, failures = progress.add_task("Runs", total=len(jobs)), deque(jobs), []
    running: dict[Any, str] = {}
    started: set[str] = set()  # The runs that Ray has found room for.
    waiting_for_room = Waiting(progress, "GPU" if use_gpu else "CPU", at_once)
    with signals.catching_signals():
        while running or (waiting and not signals.stop_signal()):
            while waiting and len(running) < at_once and not signals.stop_signal():
                label = waiting.popleft()
                running[train.remote(jobs[label], use_gpu, RemoteSupervisor(queue, label))] = label
            finished, _ = ray.wait(list(running), timeout=POLL_SECONDS)
            for label, kind, values in get(queue.collect.remote(signals.stop_signal())):
                started.add(label)
                getattr(terminals[label], kind)(*values)
            if not started.intersection(running.values()) and not finished:
                if signals.stop_signal():  # There is nothing to save, and the cluster may never have room.
                    break
                waiting_for_room.go_on()
            else:
                waiting_for_room.restart()
            for task in finished:
                terminals[label := running.pop(task)].hide()
                try:
                    progress.advance(bar, get(task))
                except Exception as error:  # Such as a GPU's lack of memory, which other configs may not meet.
                    if not isinstance(error.__cause__, ray.exceptions.RayTaskError):  # A killed run logs nothing.
                        log_failure(jobs[label].run, error)
                    failures.append(f"{label}: " + "\n    ".join(message_of(error).splitlines()))
                    signals.say(failures[-1])
    if signals.stop_signal():
        raise Stopped(signals.stop_signal())
    if failures:
        raise UserError(
            f"{len(failures)} of {len(jobs)} runs failed, so nothing was scored. The others are kept. "
            "Correct these, or take them out of the sweep, and run the same command again.\n  " + "\n  ".join(failures)
        )


def _open_datasets(folders: Iterable[str | Path], _: Node) -> None:
    for folder in folders:
        Dataset(folder)


@ray.remote(max_retries=RETRIES, max_calls=1)  # A lost worker's run continues from its last save.
def _train(job: Job, use_gpu: bool, supervisor: RemoteSupervisor) -> bool:
    """Whether the run is finished."""
    if use_gpu:
        check_gpu_from_ray()
    try:
        run_job(job, torch.device("cuda" if use_gpu else "cpu"), supervisor)
    except Stopped:
        return False
    return True
