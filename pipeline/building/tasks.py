"""What workers do. Audio and embeddings travel between these through Ray's object store, never the driver."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import ray

from ..dataset.shards import write_shard
from ..encoders.embeddings import AudioToEmbed, Embeddings
from ..executor.ray_executor import RETRIES
from ..files import Location
from ..samples.plan import PlannedSample
from .receipts import Receipt, write_receipt
from .rendered import RenderedSample, prepare_sample, prepare_targets
from .reuse import EarlierSample
from .shard_plans import Sealed
from .voices import KnownVoices, read_voices, write_voices

# A chunk's results by sample key, and the embeddings that an earlier dataset had for them.
Chunk = tuple[dict[str, Any], Embeddings]

task = ray.remote(max_retries=RETRIES)
# Its two results go different ways. Of a chunk, the first goes to the task that writes, and the second to an encoder.
pair_task = ray.remote(max_retries=RETRIES, num_returns=2)


@task
def mix_shard(
    dataset: Location, path: str, plan: str, samples: Sequence[tuple[PlannedSample, EarlierSample | None]]
) -> Receipt:
    """Without encoders, a shard is one task that holds one sample at a time."""
    rendered = (prepare_sample(sample, (), earlier)[0].assemble({}, None) for sample, earlier in samples)
    return write_receipt(dataset, Receipt(plan, *write_shard(dataset, path, rendered)))


@pair_task
def render_samples(
    samples: Sequence[tuple[PlannedSample, EarlierSample | None]], kinds: Sequence[str]
) -> tuple[Chunk, AudioToEmbed]:
    rendered: dict[str, RenderedSample] = {}
    copied: Embeddings = {}
    jobs: AudioToEmbed = {}
    for sample, earlier in samples:
        rendered[sample.key], own_copied, own_jobs = prepare_sample(sample, kinds, earlier)
        copied |= own_copied
        jobs |= own_jobs
    return (rendered, copied), jobs


@task
def finish_shard(
    dataset: Location, path: str, plan: str, keys: Sequence[str], voices: np.ndarray | None, *parts: Any
) -> Receipt:
    """`voices` holds every sample's negatives, in the order of `keys`."""
    rendered, embeddings, receipt = _gather(plan, parts)
    numbers = count()
    samples = (replace(rendered[key], negatives=[next(numbers) for _ in rendered[key].negatives]) for key in keys)
    entry, rows = write_shard(dataset, path, (sample.assemble(embeddings, voices) for sample in samples))
    return write_receipt(dataset, replace(receipt, entry=entry, rows=rows))


@pair_task
def render_targets(targets: Sequence[Sealed], known: KnownVoices | None) -> tuple[Chunk, AudioToEmbed]:
    wants, copied, jobs = prepare_targets(targets, known)
    return (wants, copied), jobs


@pair_task
def finish_voices(
    dataset: Location, path: str, plan: str, keys: Sequence[str], seals: Sequence[str], *parts: Any
) -> tuple[Receipt, np.ndarray]:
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
