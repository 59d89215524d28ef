"""The training loop. It is the same alone, under torchrun and under Ray Train: every rank runs all of it."""

import time
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress

from ...common.devices import device_of_rank
from ...common.errors import UserError
from ...common.files import Location
from ...common.full_disks import explain_full_disk
from ...common.limits import keep_freed_memory
from ..loader.batches import Batch
from ..ranks import failing_together, is_main, launched_group, on_every_rank
from .checkpoint import RunInfo, RunState
from .config import Config
from .feeding import Step, Steps, feed, sharing_cores
from .job import Job
from .learner import Learner, learning_rate
from .micro_batches import count_micro_batches
from .opening import open_run
from .recorder import LogInterval, RunRecorder, keys_of, name_keys
from .run_folder import claim_folder, saved_state, what_is_kept
from .stops import logging_stops
from .supervision import Stopped, Supervisor, Terminal
from .training_data import TrainingData, open_data


@dataclass(frozen=True)
class TrainingResult:
    info: RunInfo
    parameters: int
    last_log: dict[str, Any]
    best_step: int | None = None


def train(
    config: Config, data: str | Path, run: Location, device: torch.device, progress: Progress, **options: Any
) -> TrainingResult:
    """Trains in this process, alone or as one of torchrun's. `options` are `Job`'s. A signal raises `Stopped`."""
    terminal, device = Terminal(progress), device_of_rank(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with terminal.catching_signals(), launched_group(device):
        return run_job(Job(config, data, run, **options), device, terminal)


def run_job(job: Job, device: torch.device, supervisor: Supervisor) -> TrainingResult:
    with explain_full_disk(job.run, lambda: what_is_kept(job.run)), ExitStack() as resources:
        resources.enter_context(sharing_cores(job.config, micro_batches := count_micro_batches(job.config, device)))
        keep_freed_memory()
        data = failing_together(lambda: open_data(job, device))
        claim = claim_folder(job.run) if is_main() else nullcontext(lambda: None)
        check_lock = failing_together(lambda: resources.enter_context(claim))
        saved = failing_together(lambda: saved_state(job, data.info))
        # Only now, since a job that is refused is not this run.
        resources.enter_context(logging_stops(job.run, check_lock))
        state, learner = open_run(job, data, saved, device, micro_batches)
        recorder = RunRecorder(job, data, state, learner, supervisor.say, resources, check_lock)
        _take_steps(data, state, learner, recorder, supervisor)
    parameters = sum(weight.numel() for weight in learner.model.learned_weights().values())
    return TrainingResult(state.info, parameters, state.last_log, state.best_step)


def _take_steps(
    data: TrainingData, state: RunState, learner: Learner, recorder: RunRecorder, supervisor: Supervisor
) -> None:
    settings, total_steps = learner.config.trainer, state.info.total_steps
    steps = range(state.info.step + 1, total_steps + 1)
    batches: list[Batch] = []
    with closing(feed(data.train, learner, steps, data.embed_augmented)) as fed:
        for step in steps:
            try:
                drawn_batches, loader_state = _fetch(fed, supervisor, recorder.interval)
            except (UserError, Stopped) as stop:
                if state.info.step > recorder.saved_step:
                    recorder.save(batches, validate=False)
                if state.info.step and is_main():
                    outlook = " Run the same command to continue." if isinstance(stop, Stopped) else ""
                    supervisor.say(f"Stopped, and saved at step {state.info.step:,}.{outlook}")
                raise

            batches = [drawn.batch for drawn in drawn_batches]
            try:
                rate = learning_rate(step, total_steps, settings)
                tally, norm = learner.step(drawn_batches, step, rate)
            except Exception as error:
                error.add_note(f"While training step {step:,}: the samples {name_keys(keys_of(batches))}")
                raise
            recorder.require_finite(norm, step, batches)
            state.info, state.loader = replace(state.info, step=step), loader_state

            recorder.interval.add(batches, tally, norm, rate)
            if step == total_steps or step % settings.save_every == 0:
                recorder.save(batches, validate=True)
            elif step % settings.log_every == 0:
                recorder.log(batches)
            if is_main():
                supervisor.show(step, total_steps, state.last_log.get("loss"))


def _fetch(fed: Steps, supervisor: Supervisor, interval: LogInterval) -> Step:
    """One exchange tells every rank whether any has a signal to stop, or could not read its batches."""
    fetched: list[Step] = []

    def read_unless_stopped() -> int:
        if not (stop_signal := supervisor.stop_signal()):
            started = time.monotonic()
            fetched.append(next(fed))
            interval.waited_s += time.monotonic() - started
        return stop_signal

    if stop_signal := max(on_every_rank(read_unless_stopped)):
        raise Stopped(stop_signal)
    return fetched[0]
