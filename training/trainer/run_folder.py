"""A run's folder: who may write to it, and whether a job continues the run that it holds."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...common.errors import UserError
from ...common.files import PARTIAL_SUFFIX, Location, full_name, write_atomically
from ...common.locks import Check
from ...common.out_folders import FolderKind
from ..ranks import detect_ranks
from .checkpoint import RunInfo, RunState, read_header
from .config import differences, encode_config
from .file_names import BEST, CONFIG, LOCK, MARKER, STATE, WEIGHTS
from .job import Job

RUN = FolderKind("`noisemill train`", lock=LOCK, marker=MARKER, also_known_by=(STATE,))
# They change how a run is computed and watched, and not what it learns.
FREE_KEYS = (
    "sampling.", "trainer.compile", "trainer.activation_checkpointing", "trainer.loader_workers", "trainer.log_every",
    "trainer.save_every", "trainer.previews",
)  # fmt: skip


def mark_folder(run: Location) -> None:
    """Makes the folder a run's, unless training could overwrite something in it."""
    if any((run / name).exists() for name in (WEIGHTS, BEST)) and not (run / STATE).exists():
        raise UserError(
            f"{run} already holds a trained model, and no {STATE} to continue from. Choose another --out, "
            f"and add --init-from {run} to start from its weights."
        )
    RUN.mark(run)


@contextmanager
def claim_folder(run: Location) -> Iterator[Check]:
    mark_folder(run)
    with RUN.locked(run) as check_lock:
        for leftover in run.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield check_lock


def saved_state(job: Job, info: RunInfo) -> RunState | None:
    """Where the run stands, if it has saved. A job that is not that run's is refused."""
    if not (job.run / STATE).exists():
        return None
    state = read_header(job.run / STATE, RunState)
    fix = f"To continue it, repeat its command. To start from its weights, use another --out and --init-from {job.run}."
    if state.info.dataset_fingerprints != info.dataset_fingerprints:
        raise UserError(f"{job.run} holds a run on another dataset than {' and '.join(map(str, job.folders))}. {fix}")
    if job.init_from and full_name(job.init_from) != state.init_from:
        raise UserError(f"{job.run} holds a run that did not start from {job.init_from}. {fix}")
    # With other ranks, other accumulation keeps a step the same size.
    free = FREE_KEYS if state.world_size == detect_ranks()[1] else (*FREE_KEYS, "trainer.accumulation")
    for key, old, new in differences(state.info.config, job.config):
        if not key.startswith(free):
            raise UserError(f"{job.run} holds a run whose {key} is {old}, not {new}. {fix}")
    return state


def record_config(job: Job) -> None:
    with write_atomically(job.run / CONFIG) as file:
        file.write(encode_config(job.config))


def what_is_kept(run: Location) -> str:
    if not (run / STATE).exists():
        return "No step was saved."
    return f"Step {read_header(run / STATE, RunState).info.step:,} is kept, and the run continues from it."
