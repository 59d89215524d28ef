"""What workers do. Audio and embeddings travel between these through Ray's object store, never the driver."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import ray

from ....common.files import Location
from ....common.mapping import working_on
from ...dataset.storage.shards import Sample, write_shard
from ...encoders.embeddings import AudioToEmbed, EmbeddingKey, Embeddings
from ...executor.ray_executor import RETRIES
from ...executor.trail import leaving_trail
from ..embedding.origins import Origins, origin_of
from ..output.completion import CompletionMarker, write_marker
from ..planning.negatives import KnownNegatives, read_negatives, write_negatives
from ..planning.shard_plans import KeyedPlan
from .rendered import RenderedSample, prepare_samples, prepare_targets

task = ray.remote(max_retries=RETRIES)
pair_task = ray.remote(max_retries=RETRIES, num_returns=2)
# Its first result goes to the task that writes, and the others to an encoder.
render_task = ray.remote(max_retries=RETRIES, num_returns=3)


@dataclass(frozen=True)
class PlannedFile:
    dataset: Location
    path: str
    plan: str  # A hash of everything that shapes it.
    keys: Sequence[str]  # Of its samples or targets, in order.


@dataclass
class Chunk:
    """What is rendered of some of a file's samples or targets, by their keys."""

    samples: dict[str, RenderedSample] = field(default_factory=dict)
    targets: dict[str, EmbeddingKey] = field(default_factory=dict)
    copied: Embeddings = field(default_factory=dict)  # From an earlier dataset.


@task
def mix_shard(file: PlannedFile, samples: Sequence[KeyedPlan]) -> CompletionMarker:
    """Without encoders, a shard is one task that holds one sample at a time."""
    rendered = (sample.assemble({}, None) for sample, _, _ in prepare_samples(samples, ()))
    return _write_shard(file, rendered, CompletionMarker(file.plan, {}))


@render_task
def render_samples(samples: Sequence[KeyedPlan], kinds: Sequence[str]) -> tuple[Chunk, AudioToEmbed, Origins]:
    chunk, jobs, origins = Chunk(), AudioToEmbed(), Origins()
    with leaving_trail():
        for (plan, *_), prepared in zip(samples, prepare_samples(samples, kinds), strict=True):
            chunk.samples[plan.key], copied, sample_jobs = prepared
            chunk.copied |= copied
            jobs |= sample_jobs
            for wanted in chunk.samples[plan.key].wants.values():
                mixtures = zip(wanted, (plan.mixture, *plan.positives), strict=False)
                origins |= {job.audio_hash: origin_of(plan, mixture) for job, mixture in mixtures}
    return chunk, jobs, origins


@task
def finish_shard(file: PlannedFile, negatives: np.ndarray | None, *results: Chunk | Embeddings) -> CompletionMarker:
    """`negatives` holds the vectors of every sample's references, one sample after another."""
    whole, embeddings, marker = _gather(file, results)
    samples = [whole.samples[key] for key in file.keys]
    ends = np.cumsum([sample.num_references for sample in samples])
    by_sample = [None] * len(samples) if negatives is None else np.split(negatives, ends[:-1])
    assembled = (sample.assemble(embeddings, vectors) for sample, vectors in zip(samples, by_sample, strict=True))
    return _write_shard(file, assembled, marker)


@render_task
def render_targets(targets: Sequence[KeyedPlan], known: KnownNegatives | None) -> tuple[Chunk, AudioToEmbed, Origins]:
    with leaving_trail():
        wants, copied, jobs = prepare_targets(targets, known)
    origins = {wants[target.plan.key].audio_hash: f"the target of {origin_of(target.plan)}" for target in targets}
    return Chunk(targets=wants, copied=copied), jobs, origins


@pair_task
def finish_negatives(
    file: PlannedFile, content_keys: Sequence[str], *results: Chunk | Embeddings
) -> tuple[CompletionMarker, np.ndarray]:
    with leaving_trail():
        working_on("writing", file.path)
        whole, embeddings, marker = _gather(file, results)
        jobs = [whole.targets[key] for key in file.keys]
        vectors = np.stack([embeddings[job] for job in jobs])
        size = write_negatives(file.dataset / file.path, content_keys, [job.audio_hash for job in jobs], vectors)
        return write_marker(file.dataset, replace(marker, entry={"path": file.path, "bytes": size})), vectors


@task
def load_negatives(path: Location) -> np.ndarray:
    return read_negatives([path])[-1]


@task
def pick_negatives(places: Sequence[tuple[int, int]], *files: np.ndarray) -> np.ndarray:
    """The vector at each file and row."""
    return np.stack([files[file][row] for file, row in places])


@task
def load_known_negatives(paths: Sequence[Location]) -> KnownNegatives:
    return KnownNegatives.read(paths)


def _write_shard(file: PlannedFile, samples: Iterable[Sample], marker: CompletionMarker) -> CompletionMarker:
    def then_the_file() -> Iterator[Sample]:
        yield from samples
        working_on("writing", file.path)  # No sample is to blame for a failed upload.

    with leaving_trail():
        working_on("writing", file.path)
        entry, rows = write_shard(file.dataset, file.path, then_the_file())
        return write_marker(file.dataset, replace(marker, entry=entry, rows=rows))


def _gather(file: PlannedFile, results: Iterable[Chunk | Embeddings]) -> tuple[Chunk, Embeddings, CompletionMarker]:
    """The chunks as one, with all their embeddings. Tasks take `*results`, since Ray awaits no reference in a list."""
    whole, computed = Chunk(), Embeddings()
    for result in results:
        if isinstance(result, Chunk):
            whole.samples |= result.samples
            whole.targets |= result.targets
            whole.copied |= result.copied
        else:
            computed |= result
    counts = (dict(Counter(job.kind for job in jobs)) for jobs in (computed, whole.copied))
    return whole, computed | whole.copied, CompletionMarker(file.plan, {}, [], *counts)
