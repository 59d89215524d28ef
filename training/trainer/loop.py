"""The training loop. It is the same alone, under torchrun and under Ray Train: every rank runs all of it."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from rich.progress import Progress

from ...pipeline.devices import device_of_rank
from ...pipeline.limits import keep_freed_memory
from ...recipes.errors import UserError
from ..ranks import detect_ranks, is_main, launched_group, on_every_rank, on_main
from .checkpoint import (
    BEST,
    STATE,
    WEIGHTS,
    RunInfo,
    RunState,
    explain_damage,
    read_tensors,
    save_checkpoint,
    weights_file,
    write_tensors,
)
from .config import Config
from .feeding import feed, sharing_cores
from .job import ALONE, Job, can_validate
from .lanes import count_lanes
from .learner import Learner, LossSums, learning_rate
from .logbook import Logbook
from .model_card import write_model_card
from .run_folder import claim_folder, record_config, record_groups, saved_state, trained_groups
from .stops import logging_stops
from .summary import describe_data
from .supervision import Stopped, Supervisor, Terminal

MOST_KEYS_NAMED = 8


@dataclass(frozen=True)
class TrainingResult:
    info: RunInfo
    parameters: int
    last_log: dict[str, Any]
    best_step: int | None = None


def train(
    config: Config, data: str | Path, run: Path, device: torch.device, progress: Progress, **options: Any
) -> TrainingResult:
    """Trains in this process, alone or as one of torchrun's. `options` are `Job`'s. A signal raises `Stopped`."""
    terminal, device = Terminal(progress), device_of_rank(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with terminal.catching_signals(), launched_group(device):
        return run_job(Job(config, data, run, **options), device, terminal)


def run_job(job: Job, device: torch.device, supervisor: Supervisor) -> TrainingResult:
    with ExitStack() as resources:
        return _Run(job, device, supervisor, resources).finish()


@dataclass
class _Interval:
    """What this rank has seen since the last log entry."""

    started: float = field(default_factory=time.monotonic)
    tally: LossSums = field(default_factory=LossSums)  # Of all ranks.
    norms: list[float] = field(default_factory=list)
    samples: int = 0
    waited_s: float = 0


class _Run:
    def __init__(self, job: Job, device: torch.device, supervisor: Supervisor, resources: ExitStack) -> None:
        self.job, self.device, self.supervisor, self.resources = job, device, supervisor, resources
        self.config, self.settings = job.config, job.config.trainer
        resources.enter_context(sharing_cores(self.config, lanes := count_lanes(self.config, device)))
        keep_freed_memory()
        on_every_rank(self._open_data)
        on_main(self._claim_folder)
        on_every_rank(self._read_state)
        resources.enter_context(logging_stops(job.run))  # Only now, since a job that is refused is not this run.
        if len(set(on_every_rank(self._find_start))) > 1:
            raise UserError(f"{job.run} is not the same folder on every machine. Put --out on a shared file system.")
        self.learner = Learner(self.model, self.config, device, lanes)
        if self.step:
            on_every_rank(self._load_tensors)
        self.state.info = replace(self.state.info, config=self.config, total_steps=self._count_steps())
        self.state.world_size = detect_ranks()[1]
        on_main(self._prepare_folder)
        steps = range(self.step + 1, self.state.info.total_steps + 1)
        self.steps = resources.enter_context(closing(feed(self.loader, self.learner, steps, self.embed)))
        self.interval, self.saved_step = _Interval(), self.step
        self.started = time.monotonic() - self.state.last_log.get("seconds", 0)

    @property
    def step(self) -> int:
        return self.state.info.step

    def finish(self) -> TrainingResult:
        total_steps = self.state.info.total_steps
        while self.step < total_steps:
            try:
                if stop_signal := max(on_every_rank(self._fetch)):
                    raise Stopped(stop_signal)
            except (UserError, Stopped) as stop:
                if self.step > self.saved_step:
                    self._save(validate=False)
                if self.step:
                    outlook = " Run the same command to continue." if isinstance(stop, Stopped) else ""
                    self._say(f"Stopped, and saved at step {self.step:,}.{outlook}")
                raise
            self._take_step()
            if self.step == total_steps or self.step % self.settings.save_every == 0:
                self._save(validate=True)
            elif self.step % self.settings.log_every == 0:
                self._log()
            if is_main():
                self.supervisor.show(self.step, total_steps, self.state.last_log.get("loss"))
        parameters = sum(parameter.numel() for parameter in self.model.learned_weights().values())
        return TrainingResult(self.state.info, parameters, self.state.last_log, self.state.best_step)

    def _open_data(self) -> None:
        self.datasets = self.job.open_datasets()
        self.described = self.job.describe(*self.datasets)
        self.embed = self.job.embedder(self.datasets, self.described, self.device)
        self.loader = self.job.loader("train", pin_memory=self.device.type == "cuda")
        # Seed 0, so that runs with different seeds are scored on the same samples.
        self.valid = self.job.loader("valid", seed=0) if any(map(can_validate, self.datasets)) else None

    def _claim_folder(self) -> None:
        self.resources.enter_context(claim_folder(self.job.run))

    def _read_state(self) -> None:
        self.saved = saved_state(self.job, self.described)

    def _find_start(self) -> int:
        if state := self.saved:
            if state.loader.keys() == {"epoch"}:  # All that a migration could keep.
                self.loader.set_epoch(state.loader["epoch"])
            else:
                self.loader.load_state_dict(state.loader)
            self.state, self.model = state, state.info.new_model()
        else:
            source = self.job.init_from
            info = replace(self.described, data=describe_data(self.datasets, source and weights_file(source)))
            self.state = RunState(info, self.loader.state_dict(), 0, str(source.resolve()) if source else None, {})
            self.model = self.job.first_model(info, self.embed)
        return self.step

    def _load_tensors(self) -> None:
        with explain_damage(path := self.job.run / STATE):
            self.learner.load_tensors(read_tensors(path, RunState)[1])

    def _count_steps(self) -> int:
        """From here, so that a run which continues on other ranks still ends with its last epoch."""
        if self.settings.steps:
            return self.settings.steps
        batches = [self.loader.batches_left()] if self.loader.epoch < self.settings.epochs else []
        batches += map(self.loader.num_batches, range(self.loader.epoch + 1, self.settings.epochs))
        return self.step + sum(math.ceil(count / self.settings.accumulation) for count in batches)

    def _prepare_folder(self) -> None:
        total_steps = self.state.info.total_steps
        record_config(self.job)
        if self.step:
            self._write_weights()  # In case the last process died between the state and the weights.
            self._say(f"{self.job.run} holds {self.step:,} of this run's {total_steps:,} steps.")
        if self.state.info.groups_sha256:
            trained_groups(self.job.run)  # Damage is better found now than after days of training.
        elif self.step < total_steps:
            job = self.job
            if self.step:  # It began in format 2. Only its own record is sure to know what its origin had heard.
                job = replace(job, init_from=job.run if self.state.init_from else None)
            self.state.info = replace(self.state.info, groups_sha256=record_groups(job, *self.datasets))
        if not self.step and self.settings.warmup_steps >= total_steps:
            self._say(
                f"This run's {total_steps:,} steps end within its warm-up. Consider a lower trainer.warmup_steps."
            )
        self.logbook = self.resources.enter_context(closing(Logbook(self.job.run, self.step)))
        self.previewed = None
        if count := self.settings.previews:
            options = {"seed": 0, "batch_samples": count, **ALONE}
            (batch,) = self.embed(self.job.loader("train" if self.valid is None else "valid", **options).head(1))
            self.previewed = batch.to(self.device)

    def _fetch(self) -> int:
        """Reads the next step's batches, unless there is a signal to stop, which it returns."""
        if not (stop_signal := self.supervisor.stop_signal()):
            started = time.monotonic()
            self.drawn, self.loader_state = next(self.steps)
            self.batches = [own.batch for own in self.drawn]
            self.interval.waited_s += time.monotonic() - started
        return stop_signal

    def _take_step(self) -> None:
        step = self.step + 1
        try:
            tally, norm = self.learner.step(self.drawn, step, self._rate(step))
        except Exception as error:
            error.add_note(f"While training step {step:,}: the samples {_name_keys(self._keys())}")
            raise
        self._require_finite(norm, step)
        self.state.info, self.state.loader = replace(self.state.info, step=step), self.loader_state
        self.interval.tally.add(tally.sums, tally.counts)
        self.interval.norms.append(norm)
        self.interval.samples += sum(int(batch.lengths.sum()) for batch in self.batches)

    def _keys(self) -> list[str]:
        return [key for batch in self.batches for key in batch.keys]

    def _rate(self, step: int) -> float:
        return learning_rate(step, self.state.info.total_steps, self.settings)

    def _require_finite(self, value: float, step: int) -> None:
        """`value` is the same on every rank."""
        if math.isfinite(value):
            return
        keys = list(chain(*on_every_rank(self._keys)))
        kept = (
            f" Step {self.saved_step:,} is kept: --init-from {self.job.run} starts from it." if self.saved_step else ""
        )
        raise UserError(
            f"The loss or its gradient stopped being finite at step {step:,}, which trained on samples "
            f"{_name_keys(keys)}. Nothing from that step was saved. "
            f"Train again with a lower trainer.learning_rate.{kept}"
        )

    def _log(self, validate: bool = False) -> None:
        interval, mel = self.interval, self.config.model.mel
        stepping_s = time.monotonic() - interval.started
        samples, waits_s = zip(*on_every_rank(lambda: (interval.samples, interval.waited_s)), strict=True)
        scores = {}
        if validate and self.valid is not None and self.settings.validation_batches:
            batches = self.embed(self.valid.head(self.settings.validation_batches))
            scores = self.learner.score(self.learner.average, batches)
            self._require_finite(scores["loss"], self.step)
        self.state.last_log = {
            "step": self.step,
            "seconds": round(time.monotonic() - self.started, 1),
            "learning_rate": self._rate(self.step),
            **interval.tally.means(self.config),
            "gradient_norm": fmean(interval.norms),
            "frames_per_second": sum(samples) / mel.hop / stepping_s,
            "audio_seconds_per_second": sum(samples) / mel.sample_rate / stepping_s,
            "data_wait_share": max(waits_s) / stepping_s,
            **{f"valid_{name}": value for name, value in scores.items()},
        }
        on_main(lambda: self.logbook.write(self.state.last_log))
        self.interval = _Interval()

    def _save(self, validate: bool) -> None:
        # The step's loss was taken before its update, which may be the one that ruined the weights.
        self._require_finite(self.learner.score(self.model, self.batches)["loss"], self.step)
        if self.interval.norms:
            self._log(validate)
        loss, best = self.state.last_log.get("valid_loss"), self.state.best_loss
        if loss is not None and (best is None or loss < best):
            self.state.best_step, self.state.best_loss = self.step, loss
        on_main(lambda: self._write_files(preview=validate))
        self.interval, self.saved_step = _Interval(), self.step

    def _write_files(self, preview: bool) -> None:
        # The state goes first: the weights can be written again from it.
        write_tensors(self.job.run / STATE, self.learner.tensors(), self.state)
        self._write_weights()
        if preview and self.previewed:
            self.logbook.preview(self.learner.average, self.previewed, self.config.sampling, self.step)
        self.logbook.flush()

    def _write_weights(self) -> None:
        for name in (WEIGHTS, BEST) if self.state.best_step == self.step else (WEIGHTS,):
            save_checkpoint(self.job.run, self.learner.average, self.state.info, name)
        write_model_card(self.job.run)

    def _say(self, text: str) -> None:
        if is_main():
            self.supervisor.say(text)


def _name_keys(keys: list[str]) -> str:
    more = f" and {len(keys) - MOST_KEYS_NAMED} more" if len(keys) > MOST_KEYS_NAMED else ""
    return ", ".join(keys[:MOST_KEYS_NAMED]) + more
