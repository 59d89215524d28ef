"""What a run leaves in its folder as it goes: log entries, validation losses and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean

from ...common.errors import UserError
from ...common.files import Location, without_credentials
from ...common.locks import Check
from ..loader.batches import Batch
from ..ranks import on_every_rank, on_main
from .checkpoint import RunInfo, RunState, read_tensors, save_checkpoint, write_tensors
from .file_names import BEST, STATE, WEIGHTS
from .job import ALONE, Job
from .learner import Learner, LossSums
from .logbook import Logbook
from .model_card import write_model_card
from .opening import ensure_groups_record
from .run_folder import record_config
from .training_data import TrainingData

MOST_KEYS_NAMED = 8


@dataclass
class LogInterval:
    """What this rank has seen since the last log entry."""

    started: float = field(default_factory=time.monotonic)
    tally: LossSums = field(default_factory=LossSums)  # Of all ranks.
    norms: list[float] = field(default_factory=list)
    learning_rate: float = 0  # The last step's.
    samples: int = 0
    waited_s: float = 0

    def add(self, batches: Sequence[Batch], tally: LossSums, norm: float, learning_rate: float) -> None:
        self.tally.add(tally.sums, tally.counts)
        self.norms.append(norm)
        self.learning_rate = learning_rate
        self.samples += sum(int(batch.lengths.sum()) for batch in batches)


class RunRecorder:
    """Every rank makes every call, and rank 0 writes."""

    def __init__(
        self,
        job: Job,
        data: TrainingData,
        state: RunState,
        learner: Learner,
        say: Callable[[str], None],
        resources: ExitStack,
        check_lock: Check,
    ) -> None:
        self._job, self._data, self._state, self._learner = job, data, state, learner
        self._check_lock = check_lock
        on_main(lambda: self._prepare_folder(say, resources))
        self.interval, self.saved_step = LogInterval(), state.info.step
        self._started = time.monotonic() - state.last_log.get("seconds", 0)

    def log(self, batches: Sequence[Batch], validate: bool = False) -> None:
        """`batches` are the last step's, here and below."""
        config, interval, step = self._job.config, self.interval, self._state.info.step
        stepping_s = time.monotonic() - interval.started
        samples, waits_s = zip(*on_every_rank(lambda: (interval.samples, interval.waited_s)), strict=True)
        valid_losses = {}
        if validate and self._data.valid is not None and config.trainer.validation_batches:
            valid_batches = self._data.embed(self._data.valid.head(config.trainer.validation_batches))
            valid_losses = self._learner.score(self._learner.average, valid_batches)
            self.require_finite(valid_losses["loss"], step, batches)
        self._state.last_log = {
            "step": step,
            "seconds": round(time.monotonic() - self._started, 1),
            "learning_rate": interval.learning_rate,
            **interval.tally.means(config),
            "gradient_norm": fmean(interval.norms),
            "frames_per_second": sum(samples) / config.model.mel.hop / stepping_s,
            "audio_seconds_per_second": sum(samples) / config.model.mel.sample_rate / stepping_s,
            "data_wait_share": max(waits_s) / stepping_s,
            **{f"valid_{name}": loss for name, loss in valid_losses.items()},
        }
        on_main(lambda: self._logbook.write(self._state.last_log))
        self.interval = LogInterval()

    def save(self, batches: Sequence[Batch], validate: bool) -> None:
        state, step = self._state, self._state.info.step
        # The step's loss was taken before its update, which may be the one that ruined the weights.
        self.require_finite(self._learner.score(self._learner.model, batches)["loss"], step, batches)
        if self.interval.norms:
            self.log(batches, validate)
        loss = state.last_log.get("valid_loss")
        if loss is not None and (state.best_loss is None or loss < state.best_loss):
            state.best_step, state.best_loss = step, loss
        on_main(lambda: self._write_files(preview=validate))
        self.interval, self.saved_step = LogInterval(), step

    def require_finite(self, value: float, step: int, batches: Sequence[Batch]) -> None:
        """`value` is the same on every rank."""
        if math.isfinite(value):
            return
        keys = list(chain(*on_every_rank(lambda: keys_of(batches))))
        run = self._job.run
        kept = f" Step {self.saved_step:,} is kept: --init-from {run} starts from it." if self.saved_step else ""
        raise UserError(
            f"The loss or its gradient stopped being finite at step {step:,}, which trained on samples "
            f"{name_keys(keys)}. Nothing from that step was saved. "
            f"Train again with a lower trainer.learning_rate.{kept}"
        )

    def _prepare_folder(self, say: Callable[[str], None], resources: ExitStack) -> None:
        job, settings = self._job, self._job.config.trainer
        step, total_steps = self._state.info.step, self._state.info.total_steps
        self._check_lock()
        record_config(job)
        if step:
            self._write_weights(if_stale=True)  # The last process may have died between the state and the weights.
            say(f"{without_credentials(job.run)} holds {step:,} of this run's {total_steps:,} steps.")
        ensure_groups_record(job, self._data, self._state)
        if not step and settings.warmup_steps >= total_steps:
            say(f"This run's {total_steps:,} steps end within its warm-up. Consider a lower trainer.warmup_steps.")
        self._logbook = resources.enter_context(closing(Logbook(job.run, step)))
        self._previewed = None
        if settings.previews:
            split = "train" if self._data.valid is None else "valid"
            (batch,) = self._data.embed(job.loader(split, seed=0, batch_samples=settings.previews, **ALONE).head(1))
            self._previewed = batch.to(self._learner.device)

    def _write_files(self, preview: bool) -> None:
        self._check_lock()
        # The log's entries past the state are dropped on continuing, and the weights are written again from it.
        self._logbook.flush()
        write_tensors(self._job.run / STATE, self._learner.tensors(), self._state)
        self._write_weights()
        if preview and self._previewed:
            sampling, step = self._job.config.sampling, self._state.info.step
            self._logbook.preview(self._learner.average, self._previewed, sampling, step)
            self._logbook.flush()

    def _write_weights(self, if_stale: bool = False) -> None:
        info = self._state.info
        for name in (WEIGHTS, BEST) if self._state.best_step == info.step else (WEIGHTS,):
            if if_stale and _holds(self._job.run / name, info):
                continue
            save_checkpoint(self._job.run, self._learner.average, info, name)
        write_model_card(self._job.run)


def _holds(weights: Location, info: RunInfo) -> bool:
    with suppress(UserError, OSError):
        return read_tensors(weights, RunInfo)[0] == info
    return False


def keys_of(batches: Sequence[Batch]) -> list[str]:
    return [key for batch in batches for key in batch.keys]


def name_keys(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - MOST_KEYS_NAMED} more" if len(keys) > MOST_KEYS_NAMED else ""
    return ", ".join(keys[:MOST_KEYS_NAMED]) + more
