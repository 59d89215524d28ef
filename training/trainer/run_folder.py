"""A run's folder: who may write to it, and whether a job continues the run that it holds."""

import csv
import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...common.errors import UserError
from ...common.files import PARTIAL_SUFFIX, Location, full_name, without_credentials, write_atomically
from ...common.locks import Check
from ...common.out_folders import FolderKind
from ...pipeline.dataset.folder import SPLITS, Dataset, encode_groups
from ...recipes.corpora.tree import printable
from ..ranks import detect_ranks
from .checkpoint import BEST, STATE, WEIGHTS, RunInfo, RunState, read_header, weights_file
from .config import CONFIG, MARKER, differences, encode_config
from .file_names import LOCK
from .fingerprints import record_fingerprints
from .job import Job

RUN = FolderKind("`noisemill train`", lock=LOCK, marker=MARKER, also_known_by=(STATE,))
# Kinds in a run's splits.csv, beside the dataset's: a file's hash, and starting weights whose own groups are unknown.
FILE, UNRECORDED = "file", "unrecorded"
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


def record_groups(job: Job, datasets: Sequence[Dataset], inherited: Sequence[tuple[str, str]]) -> str:
    """The datasets' groups, and those `inherited` from the starting weights: all that the model has learnt from.

    Returns the record's checksum, for the weights' header.
    """
    rows = [row for dataset in datasets for row in dataset.groups()]
    rows += [(kind, group, "train") for dataset in datasets for kind, group in train_split_groups(dataset)]
    if source := job.init_from:
        # Weights that were copied alone come with no record.
        earlier = inherited or [(UNRECORDED, printable(without_credentials(source)))]
        rows += [(kind, group, "train") for kind, group in earlier]
    record_fingerprints(job.run, datasets, source and weights_file(source).parent)
    with write_atomically(job.run / SPLITS) as file:
        file.write(content := encode_groups(dict.fromkeys(rows)))
    return hashlib.sha256(content).hexdigest()


def train_split_groups(dataset: Dataset) -> list[tuple[str, str]]:
    """The kind and name of each training group, of those joined to one, and of their files."""
    groups = [(kind, group) for kind, group, split in dataset.groups() if split == "train"]
    links = [join.groups for join in dataset.description.joins]
    unit = dataset.merged_groups
    kinds = {unit(group): kind for kind, group in groups}
    groups += [(kinds[unit(group)], group) for link in links for group in link if unit(group) in kinds]
    return groups + [(FILE, content) for group, content in dataset.source_files() if unit(group) in kinds]


def read_train_groups(weights: Location, sha256: str) -> list[tuple[str, str]]:
    """The kind and name of each training group in the record beside `weights`, which must have this checksum."""
    content = (path := weights.with_name(SPLITS)).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise UserError(f"{path} is damaged, or is not the record that {weights} was saved with. Restore it.")
    rows = csv.reader(io.StringIO(content.decode(errors="replace"), newline=""))
    return [(row[0], row[1]) for row in rows if row[2:3] == ["train"]]
