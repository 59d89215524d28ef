"""What workers do. Audio and embeddings travel between these through Ray's object store, never the driver."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import ray

from ..dataset.shards import Sample, write_shard
from ..encoders.embeddings import AudioToEmbed, Embeddings
from ..executor.ray_executor import RETRIES
from ..executor.trail import leaving_trail, working_on
from ..files import Location
from ..samples.plan import PlannedSample
from .origins import Origins, origin_of
from .receipts import Receipt, write_receipt
from .rendered import RenderedSample, prepare_sample, prepare_targets
from .reuse import EarlierSample
from .shard_plans import Sealed
from .voices import KnownVoices, read_voices, write_voices

# A chunk's results by sample key, and the embeddings that an earlier dataset had for them.
Chunk = tuple[dict[str, Any], Embeddings]

task = ray.remote(max_retries=RETRIES)
pair_task = ray.remote(max_retries=RETRIES, num_returns=2)
# Its first result goes to the task that writes, and the others to an encoder.
render_task = ray.remote(max_retries=RETRIES, num_returns=3)


@task
def mix_shard(
    dataset: Location, path: str, plan: str, samples: Sequence[tuple[PlannedSample, EarlierSample | None]]
) -> Receipt:
    """Without encoders, a shard is one task that holds one sample at a time."""
    rendered = (prepare_sample(sample, (), earlier)[0].assemble({}, None) for sample, earlier in samples)
    return _write_shard(dataset, path, rendered, Receipt(plan, {}))


@render_task
def render_samples(
    samples: Sequence[tuple[PlannedSample, EarlierSample | None]], kinds: Sequence[str]
) -> tuple[Chunk, AudioToEmbed, Origins]:
    rendered: dict[str, RenderedSample] = {}
    copied: Embeddings = {}
    jobs: AudioToEmbed = {}
    origins: Origins = {}
    with leaving_trail():
        for sample, earlier in samples:
            rendered[sample.key], own_copied, own_jobs = prepare_sample(sample, kinds, earlier)
            copied |= own_copied
            jobs |= own_jobs
            for wanted in rendered[sample.key].wants.values():
                mixtures = zip(wanted, (sample.distortion, *sample.positives), strict=False)
                origins |= {job.audio_hash: origin_of(sample, mixture) for job, mixture in mixtures}
    return (rendered, copied), jobs, origins


@task
def finish_shard(
    dataset: Location, path: str, plan: str, keys: Sequence[str], voices: np.ndarray | None, *parts: Any
) -> Receipt:
    """`voices` holds every sample's negatives, in the order of `keys`."""
    rendered, embeddings, receipt = _gather(plan, parts)
    numbers = count()
    samples = (replace(rendered[key], negatives=[next(numbers) for _ in rendered[key].negatives]) for key in keys)
    return _write_shard(dataset, path, (sample.assemble(embeddings, voices) for sample in samples), receipt)


@render_task
def render_targets(targets: Sequence[Sealed], known: KnownVoices | None) -> tuple[Chunk, AudioToEmbed, Origins]:
    with leaving_trail():
        wants, copied, jobs = prepare_targets(targets, known)
    origins = {wants[plan.key].audio_hash: f"the target of {origin_of(plan)}" for plan, _ in targets}
    return (wants, copied), jobs, origins


@pair_task
def finish_voices(
    dataset: Location, path: str, plan: str, keys: Sequence[str], seals: Sequence[str], *parts: Any
) -> tuple[Receipt, np.ndarray]:
    with leaving_trail():
        working_on("writing", path)
        wants, embeddings, receipt = _gather(plan, parts)
        jobs = [wants[key] for key in keys]
        vectors = np.stack([embeddings[job] for job in jobs])
        size = write_voices(dataset / path, seals, [job.audio_hash for job in jobs], vectors)
        return write_receipt(dataset, replace(receipt, entry={"path": path, "bytes": size})), vectors


@task
def load_voices(path: Location) -> np.ndarray:
    return read_voices([path])[-1]


@task
def pick_voices(places: Sequence[tuple[int, int]], *files: np.ndarray) -> np.ndarray:
    """The vector at each file and row."""
    return np.stack([files[file][row] for file, row in places])


@task
def load_known_voices(paths: Sequence[Location]) -> KnownVoices:
    return KnownVoices.read(paths)


def _write_shard(dataset: Location, path: str, samples: Iterable[Sample], receipt: Receipt) -> Receipt:
    def then_the_file() -> Iterator[Sample]:
        yield from samples
        working_on("writing", path)  # No sample is to blame for a failed upload.

    with leaving_trail():
        working_on("writing", path)
        entry, rows = write_shard(dataset, path, then_the_file())
        return write_receipt(dataset, replace(receipt, entry=entry, rows=rows))


def _gather(plan: str, parts: Sequence[Any]) -> tuple[dict[str, Any], Embeddings, Receipt]:
    """`parts` alternate between a chunk and what the encoders made of its jobs."""
    results: dict[str, Any] = {}
    copied: Embeddings = {}
    computed: Embeddings = {}
    for (own_results, own_copied), own_computed in zip(parts[::2], parts[1::2], strict=True):
        results |= own_results
        copied |= own_copied
        computed |= own_computed
    counts = (dict(Counter(job.kind for job in jobs)) for jobs in (computed, copied))
    return results, computed | copied, Receipt(plan, {}, [], *counts)
