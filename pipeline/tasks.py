"""What workers do. Audio and embeddings travel between these through Ray's object store, never the driver."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from .embeddings import Embeddings, Job, Jobs, audio_hash
from .executor import RETRIES
from .files import Location
from .plan import PlannedSample
from .receipts import Receipt, write_receipt
from .render import RenderedSample, render_sample, render_target
from .reuse import EarlierSample
from .shards import write_shard
from .voices import KnownVoices, read_voices, write_voices

# A chunk's results by sample key, and the embeddings that an earlier dataset had for them.
Chunk = tuple[dict[str, Any], Embeddings]

task = ray.remote(max_retries=RETRIES)
# Its second result goes to an encoder, and the first straight to the task that writes.
chunk_task = ray.remote(max_retries=RETRIES, num_returns=2)


@task
def mix_shard(dataset: Location, path: str, plan: str, samples: Sequence[PlannedSample]) -> Receipt:
    """Without encoders, a shard is one task that holds one sample at a time."""
    rendered = (render_sample(sample)[0].assemble({}, None) for sample in samples)
    return write_receipt(dataset, Receipt(plan, *write_shard(dataset, path, rendered)))


@chunk_task
def render_samples(
    samples: Sequence[PlannedSample], kinds: Sequence[str], earlier: Sequence[EarlierSample]
) -> tuple[Chunk, Jobs]:
    rendered: dict[str, RenderedSample] = {}
    jobs: Jobs = {}
    for sample in samples:
        rendered[sample.key], own = render_sample(sample, kinds)
        jobs |= own
    copied = {job: embedding for sample in earlier for job, embedding in sample.embeddings().items() if job in jobs}
    return (rendered, copied), {job: pcm for job, pcm in jobs.items() if job not in copied}


@task
def finish_shard(
    dataset: Location, path: str, plan: str, keys: Sequence[str], voices: np.ndarray | None, *parts: Any
) -> Receipt:
    rendered, embeddings, receipt = _gather(plan, parts)
    entry, rows = write_shard(dataset, path, (rendered[key].assemble(embeddings, voices) for key in keys))
    return write_receipt(dataset, replace(receipt, entry=entry, rows=rows))


@chunk_task
def render_targets(samples: Sequence[PlannedSample], known: KnownVoices | None) -> tuple[Chunk, Jobs]:
    wants: dict[str, Job] = {}
    copied: Embeddings = {}
    jobs: Jobs = {}
    for sample in samples:
        pcm = render_target(sample)
        wants[sample.key] = job = Job("speaker", audio_hash(pcm, sample.speech.sample_rate))
        if known and (vector := known.get(job.audio_hash)) is not None:
            copied[job] = vector
        else:
            jobs[job] = pcm
    return (wants, copied), jobs


@task
def finish_voices(dataset: Location, path: str, plan: str, keys: Sequence[str], *parts: Any) -> Receipt:
    wants, embeddings, receipt = _gather(plan, parts)
    jobs = [wants[key] for key in keys]
    size = write_voices(dataset / path, [job.audio_hash for job in jobs], np.stack([embeddings[job] for job in jobs]))
    return write_receipt(dataset, replace(receipt, entry={"path": path, "bytes": size}))


@task
def load_voices(paths: Sequence[Location]) -> np.ndarray:
    return read_voices(paths)[1]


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
    return results, copied | computed, Receipt(plan, {}, [], *counts)
