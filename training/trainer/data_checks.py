"""Refuses, before anything is written, data that lacks what a job's config needs."""

import warnings

from ...common.errors import UserError
from ...common.files import Location, lies_inside
from ...pipeline.dataset.folder import GROUPED_FIELDS, Dataset
from ...pipeline.dataset.provenance.leaks import find_leaks
from ...pipeline.dataset.provenance.recordings import holdings_of
from .encoders import Voices
from .file_names import STATE
from .job import ALONE, Job
from .trained_on import trained_on

BATCHES_TO_FIND_NEGATIVES = 64


def checked_datasets(job: Job) -> list[Dataset]:
    datasets, weights = list(map(Dataset, job.folders)), job.config.data.weights
    if weights and len(weights) != len(datasets):
        raise UserError(f"data.weights is {list(weights)}, for {len(datasets)} --data. Give one for each.")
    if len(set(job.folders)) < len(datasets):
        raise UserError("--data names a dataset twice. To give it a larger share, set data.weights.")
    for dataset in datasets:
        _require_fit(job, dataset, datasets[0])
    if job.init_from and not (job.run / STATE).exists():
        _require_no_leaks(job.init_from, datasets)
    loader = job.loader("train", **ALONE)
    if job.config.changes_audio and job.has_infonce:
        voices = Voices(datasets)
        if not any(any(voices.negatives(batch)) for batch in loader.head(BATCHES_TO_FIND_NEGATIVES)):
            raise UserError(
                "With data.remix or data.crop_seconds, InfoNCE takes its negatives from the batch, and batches "
                "have one speaker each. Make them larger, or add --set model.speaker.infonce_weight=0."
            )
    return datasets


def _require_no_leaks(origin: Location, datasets: list[Dataset]) -> None:
    """Or the best weights would be chosen, and the run be scored, on what its starting weights have learnt."""
    learnt = trained_on(origin)
    advice = "Start from other weights, or build with --reuse of their dataset, which keeps each group in its split."
    for dataset in datasets:
        verdict = find_leaks(learnt, holdings_of(dataset))
        verdict.refuse_leaks(f"--init-from {origin}", dataset.folder, advice)
        for doubt in verdict.doubts(origin, dataset.folder):
            warnings.warn(doubt, stacklevel=1)


def _require_fit(job: Job, dataset: Dataset, first: Dataset) -> None:
    model, name, encoders = job.config.model, dataset.folder, dataset.description.encoders
    if lies_inside(job.run, name):
        raise UserError(f"{job.run} lies inside the dataset {name}, which never changes. Choose another --out.")
    if model.mel.sample_rate != dataset.sample_rate:
        raise UserError(
            f"model.mel.sample_rate is {model.mel.sample_rate}, but {name} is at {dataset.sample_rate} Hz. "
            f"Build at the model's rate, or add --set model.mel.sample_rate={dataset.sample_rate}."
        )
    for kind in model.embeddings:
        if kind not in encoders:
            raise UserError(
                f"model.{kind} needs {kind} embeddings, and {name} has none. "
                f"Build with embeddings.{kind}, or add --set model.{kind}=null."
            )
        if encoders[kind].fingerprint != first.description.encoders[kind].fingerprint:
            raise UserError(
                f"{first.folder} and {name} have different {kind} encoders. "
                f"Build them with the same embeddings.{kind}, or add --set model.{kind}=null."
            )
    if model.is_personal and not dataset.description.recipe.groups.enrolment_seconds:
        raise UserError(
            f"model.speaker.source is enrolment, and {name} has no enrolments. Build with groups.enrolment_seconds."
        )
    for group in GROUPED_FIELDS:
        if group in job.fields and not getattr(dataset.description.recipe.groups, group):
            raise UserError(
                f"InfoNCE needs positives and negatives, and {name} lacks {group}. "
                "Build with both under `groups`, or add --set model.speaker.infonce_weight=0."
            )
