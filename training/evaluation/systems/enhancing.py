"""Enhances a dataset's samples with a run, as `noisemill enhance` would, and keeps the audio."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress

from ....common.code_hashes import class_hash, noisemill_hash, require_same_code
from ....common.errors import UserError
from ....common.file_hashes import file_sha256
from ....common.files import Location, address_of
from ....common.seeding import digest
from ....pipeline.dataset.folder import Dataset
from ....pipeline.encoders.embedder import Embedder, download, footprints
from ....pipeline.executor.ray_executor import Executor, chunks
from ....recipes.loading import locate_model
from ...enhancer.files import enhance_files
from ...enhancer.provenance import is_own_result
from ...enhancer.waveforms import Enhancer, choose_sampling
from ...enhancer.workers import Weights, fetch_vocoder, run_model
from ...models.sampling import SamplingConfig
from ...models.vocoders import VOCODERS
from ...trainer.checkpoint import RunInfo, read_header, weights_file
from ...trainer.encoders import choose_encoders, explain_moves
from ..inputs.clips import ScoredClip, Splits
from .naming import System

CLIPS_PER_TASK = 8


@dataclass(frozen=True)
class Run:
    """A run's weights and how to sample from them: all that decides its output."""

    weights: Location
    sha256: str
    sampling: SamplingConfig
    vocoder: Weights | None
    seed: int
    data: str
    data_fingerprint: str
    moved_encoders: tuple[tuple[str, str], ...]
    trust: tuple[str, ...]
    vocoder_code: str
    weight_bytes: int = 0

    @classmethod
    def find(cls, system: System, splits: Splits, seed: int) -> "Run":
        run = system.run
        assert run is not None
        info = read_header(weights := weights_file(run).absolute(), RunInfo)
        sampling = choose_sampling(run, info, system.sampling, system.trust)
        return cls(
            weights=weights,
            vocoder=fetch_vocoder(sampling, info.config.model.mel),
            vocoder_code=class_hash(VOCODERS.find(sampling.vocoder)),
            sha256=file_sha256(weights),
            sampling=sampling,
            seed=seed,
            data=address_of(splits.dataset.folder.absolute()),
            data_fingerprint=splits.fingerprint,
            moved_encoders=tuple((kind, locate_model(str(model), Path.cwd())) for kind, model in system.models.items()),
            trust=system.trust,
        )

    @property
    def info(self) -> RunInfo:
        return read_header(self.weights, RunInfo)

    def outputs(self, clips: Sequence[ScoredClip], audio_folder: Location, device: str) -> list[Location]:
        sampling = {**asdict(self.sampling), "vocoder_model": self.vocoder and self.vocoder.fingerprint}
        code = noisemill_hash(), self.vocoder_code
        name = digest(*code, device, self.sha256, sampling, self.seed, self.data_fingerprint)[:16]
        return [audio_folder / name / f"{clip.name}.wav" for clip in clips]

    def enhance(self, clips: Sequence[ScoredClip], outputs: Sequence[Location], executor: Executor, label: str) -> None:
        """Those that are not enhanced yet."""
        present = {output: None for output in outputs if output.exists()}
        intact = executor.map(is_own_result, list(present), "Checking") if present else []
        for output, is_intact in zip(present, intact, strict=True):
            if not is_intact:
                raise UserError(f"{output} has changed since it was enhanced. Move it away, to have it made again.")
        if not (jobs := [(clip, output) for clip, output in zip(clips, outputs, strict=True) if output not in present]):
            return
        info, size = self.info, self.weights.stat().st_size + (self.vocoder.num_bytes if self.vocoder else 0)
        if not _has_every_embedding(info, Dataset(self.data), [clip for clip, _ in jobs]):
            choices = choose_encoders(info, dict(self.moved_encoders), self.trust)
            with explain_moves():
                size += sum(footprint.weight_bytes for footprint in footprints(choices).values())
                if not executor.is_cluster:  # A cluster's nodes each fetch their own.
                    download(choices)
        jobs.sort(key=lambda job: job[0].seconds)  # Clips of like length share batches.
        for _ in run_model(executor, replace(self, weight_bytes=size), list(chunks(jobs, CLIPS_PER_TASK)), label):
            pass

    def load(self, device: torch.device) -> Callable[[Sequence[tuple[ScoredClip, Location]]], None]:
        require_same_code(VOCODERS.find(self.sampling.vocoder), self.vocoder_code)
        if self.vocoder:
            self.vocoder.folder()
        enhancer = SampleEnhancer(
            self.weights, device, dict(self.moved_encoders), trust=self.trust, **asdict(self.sampling)
        )
        if file_sha256(self.weights) != self.sha256:
            raise UserError(f"{self.weights} changed while it was being evaluated. Wait for its training to end.")
        dataset = Dataset(self.data)

        def enhance(jobs: Sequence[tuple[ScoredClip, Location]]) -> None:
            if not enhancer.model.config.is_personal:
                return enhance_together(jobs)
            for job in jobs:
                enhancer.enrol_from(dataset, job[0].name)
                enhance_together([job])

        def enhance_together(jobs: Sequence[tuple[ScoredClip, Location]]) -> None:
            enhancer.embedder.stored = []
            stored = _stored_kinds(enhancer.info, dataset)
            if kinds := [kind for kind in enhancer.model.config.input_embeddings if kind in stored]:
                enhancer.embedder.stored = [dataset.sample(clip.name, ["noisy", *kinds]) for clip, _ in jobs]
            outputs = {clip.noisy: output for clip, output in jobs if clip.noisy}
            # Audio that is not finite is the system's failure on that file, which each metric then counts.
            folder, quiet = jobs[0][1].parent, Progress(disable=True)
            if failures := enhance_files(enhancer, outputs, folder, self.seed, quiet, must_be_finite=False):
                raise UserError(f"{self.weights} cannot enhance {failures[0]}")

        return enhance


class StoredEmbedder(Embedder):
    """Gives a sample's stored embedding when asked for exactly its audio. Only other audio loads the encoders."""

    def __init__(self, load: Callable[[], Embedder]) -> None:
        self._load = load
        self.stored: list[dict[str, np.ndarray]] = []

    @cached_property
    def _loaded(self) -> Embedder:
        return self._load()

    def embed(self, kind: str, clips: Sequence[np.ndarray], sample_rate: int) -> list[np.ndarray]:
        stored = [self._stored(kind, clip) for clip in clips]
        lacking = [clip for clip, embedding in zip(clips, stored, strict=True) if embedding is None]
        fresh = iter(self._loaded.embed(kind, lacking, sample_rate) if lacking else ())
        return [next(fresh) if embedding is None else embedding for embedding in stored]

    def _stored(self, kind: str, clip: np.ndarray) -> np.ndarray | None:
        matching = (
            sample[kind].copy() for sample in self.stored if kind in sample and np.array_equal(sample["noisy"], clip)
        )
        return next(matching, None)


class SampleEnhancer(Enhancer):
    embedder: StoredEmbedder

    def _load_encoders(self, run: str, models: Mapping[str, str]) -> StoredEmbedder:
        return StoredEmbedder(partial(super()._load_encoders, run, models))

    def enrol_from(self, dataset: Dataset, key: str) -> None:
        clip = dataset.sample(key, ["enrolment"])["enrolment"]
        if "speaker" in _stored_kinds(self.info, dataset):
            embedding = dataset.sample(key, ["enrolment_speaker"])["enrolment_speaker"].copy()
        else:
            (embedding,) = self.embedder.embed("speaker", [clip], dataset.sample_rate)
        self._keep(clip, dataset.sample_rate, embedding)


def _stored_kinds(info: RunInfo, dataset: Dataset) -> list[str]:
    """Those that the dataset holds from the very encoders that the run trained with."""
    if info.config.model.mel.sample_rate != dataset.sample_rate:
        return []
    theirs = {
        kind: (encoder.fingerprint, encoder.storage)
        for kind, encoder in dataset.description.encoders.items()
        if all(kind in dataset.encoders_of(split) for split in dataset.description.frozen)
    }
    return [
        kind
        for kind, identity in info.encoders.items()
        if (identity["fingerprint"], identity["storage"]) == theirs.get(kind)
    ]


def _has_every_embedding(info: RunInfo, dataset: Dataset, clips: Sequence[ScoredClip]) -> bool:
    """The enhancer embeds a longer clip window by window, and one at an unfamiliar level after changing that."""
    lowest, highest = info.encoder_level_dbfs
    are_familiar = all(
        clip.seconds <= info.window_seconds and lowest <= (clip.level_dbfs or 0) <= highest for clip in clips
    )
    return not info.encoders or (
        len(_stored_kinds(info, dataset)) == len(info.encoders)
        and (are_familiar or not info.config.model.input_embeddings)
    )
