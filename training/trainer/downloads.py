"""Fetches a job's pretrained models ahead of a private Ray's workers, which read the cache and contact nothing."""

from ...pipeline.dataset.folder import Dataset
from ...pipeline.encoders.checkpoints import explain_load_errors
from ...pipeline.encoders.embedder import download
from ...recipes.encoders import ENCODERS
from .encoders import choose_encoders, explain_moves
from .file_names import STATE
from .job import Job
from .training_data import describe_run


def download_models(job: Job) -> None:
    is_new = not (job.init_from or (job.run / STATE).exists())  # Otherwise a checkpoint holds the listener.
    if job.config.model.listener and is_new:
        with explain_load_errors("listener", model := job.located_models()["listener"]):
            ENCODERS.find("whisper").fetch(model)
    if job.config.runs_encoders:
        choices = choose_encoders(describe_run(job, Dataset(job.data)), job.models, job.trust)
        with explain_moves():
            download(choices)
