"""A rendered sample on its way to a shard: its encoded audio, and the embeddings that it still lacks."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from ....common.mapping import working_on
from ...dataset.storage.shards import Sample, encode_flac
from ...dataset.storage.spans import Damaged
from ...encoders.embeddings import AudioToEmbed, EmbeddingKey, Embeddings, audio_hash
from ...samples.metadata import SampleMetadata, describe_mixture, describe_negatives, describe_sample
from ...samples.plan import PlannedSample
from ...samples.render import render_mixtures, render_target
from ..embedding.origins import origin_of
from ..planning.negatives import KnownNegatives
from ..planning.reuse import EarlierSample
from ..planning.shard_plans import KeyedPlan


@dataclass(frozen=True)
class RenderedSample:
    """A sample that lacks only its embeddings."""

    metadata: SampleMetadata
    audio: dict[str, bytes]
    wants: dict[str, list[EmbeddingKey]]  # By kind: the input, and for the speaker its positives.
    origin: str

    def assemble(self, embeddings: Embeddings, negatives: np.ndarray | None) -> Sample:
        """`negatives` has a row for each that its metadata lists, and may be None if that lists none."""
        working_on("writing", self.origin)
        members = {kind: embeddings[jobs[0]] for kind, jobs in self.wants.items()}
        if "speaker" in members:
            members["positives"] = positives = np.stack([embeddings[job] for job in self.wants["speaker"]])[1:]
            members["negatives"] = positives[:0] if negatives is None else negatives
        return Sample(self.metadata, self.audio, members)


def render_sample(plan: PlannedSample, kinds: Collection[str] = ()) -> tuple[RenderedSample, AudioToEmbed]:
    """The sample, and the audio that its embeddings of these kinds are to be computed from."""
    rate = plan.speech.sample_rate
    mixture, *positives = render_mixtures(plan, plan.positives)
    metadata = describe_sample(plan, mixture)
    jobs: AudioToEmbed = {}
    wants: dict[str, list[EmbeddingKey]] = {}
    if kinds:
        inputs = [(audio_hash(mixed.noisy, rate), mixed.noisy) for mixed in (mixture, *positives)]
        for kind in kinds:
            kind_jobs = [(EmbeddingKey(kind, name), pcm) for name, pcm in (inputs if kind == "speaker" else inputs[:1])]
            wants[kind] = [job for job, _ in kind_jobs]
            jobs.update(kind_jobs)
        for distortion, positive, (name, _) in zip(plan.positives, positives, inputs[1:], strict=True):
            metadata["positives"].append({**describe_mixture(distortion, positive), "audio_hash": name})
    signals = {"noisy": mixture.noisy, "clean": mixture.clean}
    audio = {name: encode_flac(pcm, rate) for name, pcm in signals.items() if pcm is not None}
    return RenderedSample(metadata, audio, wants, origin_of(plan)), jobs


def prepare_sample(sample: KeyedPlan, kinds: Collection[str]) -> tuple[RenderedSample, Embeddings, AudioToEmbed]:
    """The sample, the embeddings that an earlier dataset has for it, and the audio of the others."""
    plan, earlier = sample.plan, sample.earlier
    working_on("rendering", origin_of(plan))
    if earlier and earlier.is_whole:
        with nullcontext() if kinds else suppress(Damaged):  # Audio alone is quickly made again.
            return *_restore_sample(plan, earlier), {}
    rendered, jobs = render_sample(plan, kinds)
    copied = {job: embedding for job, embedding in earlier.embeddings().items() if job in jobs} if earlier else {}
    return rendered, copied, {job: pcm for job, pcm in jobs.items() if job not in copied}


def _restore_sample(plan: PlannedSample, earlier: EarlierSample) -> tuple[RenderedSample, Embeddings]:
    """From its earlier bytes, with the plan's negatives. No audio is decoded, so the key stands in for its hash."""
    data, has_target = earlier.span.fetch(), plan.speech.reference or not plan.speech.pair
    audio = earlier.span.files(data, ("noisy", "clean") if has_target else ("noisy",))
    metadata, copied = earlier.read(data, plan.key)
    wants = {kind: [EmbeddingKey(kind, plan.key)] for kind in earlier.kinds}
    for positive in metadata["positives"]:
        wants["speaker"].append(EmbeddingKey("speaker", positive["audio_hash"]))
    metadata["negatives"] = describe_negatives(plan)
    return RenderedSample(metadata, audio, wants, origin_of(plan)), copied


def prepare_targets(
    targets: Sequence[KeyedPlan], known: KnownNegatives | None
) -> tuple[dict[str, EmbeddingKey], Embeddings, AudioToEmbed]:
    """What each key needs as a negative, the vectors that an earlier dataset has, and the audio of the others."""
    wants: dict[str, EmbeddingKey] = {}
    copied: Embeddings = {}
    jobs: AudioToEmbed = {}
    for target in targets:
        plan = target.plan
        working_on("rendering", origin_of(plan))
        earlier = known.find(target.reuse_key) if known else None
        if earlier is None:
            pcm = render_target(plan)
            job = EmbeddingKey("speaker", audio_hash(pcm, plan.speech.sample_rate))
            earlier = known.find(job.audio_hash) if known else None
        if earlier is None:
            jobs[job] = pcm
        else:
            job = EmbeddingKey("speaker", earlier.audio_hash)
            copied[job] = earlier.vector
        wants[plan.key] = job
    return wants, copied, jobs
