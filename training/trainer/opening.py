"""Opens a run at its start, or where it was saved. What a run of an older format lacks is made up for here."""

import math
from dataclasses import replace

import torch

from ...common.errors import UserError
from ...common.files import Location, full_name
from ..loader.shard_loader import ShardLoader
from ..models.flow_model import FlowModel
from ..ranks import detect_ranks, failing_together, on_every_rank
from .checkpoint import RunState, read_tensors, weights_file
from .config import TrainerConfig
from .file_names import STATE
from .header import explain_damage
from .initial_model import initial_model
from .job import Job
from .learner import Learner
from .summary import describe_data
from .trained_on import record_training, trained_on
from .training_data import TrainingData


def open_run(
    job: Job, data: TrainingData, saved: RunState | None, device: torch.device, micro_batches: int
) -> tuple[RunState, Learner]:
    """On every rank. It also moves the training loader to where the run stands."""
    state, model = failing_together(lambda: _resume(saved, data.train) if saved else _begin(job, data))
    step = state.info.step
    if len(set(on_every_rank(lambda: step))) > 1:
        raise UserError(f"{job.run} is not the same folder on every machine. Give --out a shared folder or a URL.")
    learner = Learner(model, job.config, device, micro_batches)
    if step:
        on_every_rank(lambda: _load_tensors(job.run / STATE, learner))
    state.info = replace(state.info, config=job.config, total_steps=_count_steps(job.config.trainer, data.train, step))
    state.world_size = detect_ranks()[1]
    return state, learner


def ensure_groups_record(job: Job, data: TrainingData, state: RunState) -> None:
    """On rank 0. Checks the record of what the run trains on, or writes it and puts its checksum in `state`."""
    if state.info.groups_sha256:
        trained_on(job.run)  # Damage is better found now than after days of training.
    elif state.info.step < state.info.total_steps:
        if state.info.step:  # It began in format 2. Only its own record is sure to know what its origin trained on.
            job = replace(job, init_from=job.run if state.init_from else None)
        state.info = replace(state.info, groups_sha256=record_training(job.run, data.datasets, job.init_from))


def _begin(job: Job, data: TrainingData) -> tuple[RunState, FlowModel]:
    origin = job.init_from
    info = replace(data.info, data=describe_data(data.datasets, origin and weights_file(origin)))
    state = RunState(info, data.train.state_dict(), 0, full_name(origin) if origin else None, {})
    return state, initial_model(job, info, data.embed_augmented)


def _resume(state: RunState, loader: ShardLoader) -> tuple[RunState, FlowModel]:
    if state.loader.keys() == {"epoch"}:  # All that is left of a cursor among format 2's crops.
        loader.set_epoch(state.loader["epoch"])
    else:
        loader.load_state_dict(state.loader)
    return state, state.info.new_model()


def _load_tensors(path: Location, learner: Learner) -> None:
    with explain_damage(path):
        learner.load_tensors(read_tensors(path, RunState)[1])


def _count_steps(settings: TrainerConfig, loader: ShardLoader, step: int) -> int:
    """From `step` on, so that a run which continues on other ranks still ends with its last epoch."""
    if settings.steps:
        return settings.steps
    batches = [loader.batches_left()] if loader.epoch < settings.epochs else []
    batches += map(loader.num_batches, range(loader.epoch + 1, settings.epochs))
    return step + sum(math.ceil(count / settings.accumulation) for count in batches)
