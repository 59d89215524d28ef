"""A rendered sample on its way to a shard: its encoded audio, and the embeddings that it still lacks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ....common.mapping import Result, map_ahead, map_here, working_on
from ...dataset.remixing.pcm_blocks import StoredAudio
from ...dataset.remixing.remixer import REQUESTS_AT_ONCE
from ...dataset.storage.shards import NO_ENROLMENT, Sample, encode_flac
from ...dataset.storage.spans import Damaged
from ...encoders.embeddings import AudioToEmbed, EmbeddingKey, Embeddings, audio_hash
from ...samples.metadata import (
    SampleMetadata,
    describe_enrolment,
    describe_mixture,
    describe_negatives,
    describe_sample,
)
from ...samples.planned import PlannedSample
from ...samples.render import render_enrolment, render_mixtures, render_target
from ...samples.stems import stored_stems
from ..embedding.origins import origin_of
from ..planning.negatives import KnownNegative, KnownNegatives
from ..planning.reuse import EarlierSample
from ..planning.shard_plans import KeyedPlan
from ..sources.clip_store import ClipStore


@dataclass(frozen=True)
class RenderedSample:
    """A sample that lacks only its embeddings."""

    metadata: SampleMetadata
    audio: dict[str, bytes]
    wants: dict[str, list[EmbeddingKey]]  # By kind: the input, and for the speaker its positives.
    origin: str

    @property
    def num_references(self) -> int:
        return len(self.metadata["negatives"]) + ("enrolment" in self.metadata)

    def assemble(self, embeddings: Embeddings, negatives: np.ndarray | None) -> Sample:
        """`negatives` has a row for each of its references, and may be None if it has none."""
        working_on("writing", self.origin)
        members = {kind: embeddings[jobs[0]] for kind, jobs in self.wants.items()}
        if "speaker" in members:
            members["positives"] = positives = np.stack([embeddings[job] for job in self.wants["speaker"]])[1:]
            vectors = positives[:0] if negatives is None else negatives
            members["negatives"] = vectors[: len(self.metadata["negatives"])]
            if "enrolment" in self.audio:
                has_one = "enrolment" in self.metadata
                members["enrolment_speaker"] = vectors[-1] if has_one else np.zeros(vectors.shape[1], vectors.dtype)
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
    if plan.enrolment:
        pcm, offset = render_enrolment(plan.enrolment.clip, plan.enrolment.num_samples)
        signals["enrolment"] = pcm
        metadata["enrolment"] = {**describe_enrolment(plan.enrolment, offset), "audio_hash": audio_hash(pcm, rate)}
    elif "enrolment" in plan.further_audio:
        signals["enrolment"] = NO_ENROLMENT
    if "speech" in plan.further_audio:
        stems, metadata["stems_gain"] = stored_stems(mixture)
        signals |= stems
    audio = {name: encode_flac(pcm, rate) for name, pcm in signals.items() if pcm is not None}
    return RenderedSample(metadata, audio, wants, origin_of(plan)), jobs


def prepare_samples(
    samples: Sequence[KeyedPlan], kinds: Collection[str]
) -> Iterator[tuple[RenderedSample, Embeddings, AudioToEmbed]]:
    """Each sample, the embeddings that an earlier dataset has for it, and the audio of the others."""
    return _prepare_all(partial(_prepare_sample, kinds=kinds), samples)


def _prepare_all(prepare: Callable[[KeyedPlan], Result], samples: Sequence[KeyedPlan]) -> Iterator[Result]:
    """Several at a time where their audio is at a URL, since nearly all of the time is then spent waiting for it."""
    stored = (clip.scanned.stored for sample in samples for clip in sample.plan.clips())
    places = chain(
        (audio.file for audio in stored if isinstance(audio, StoredAudio)),
        (sample.earlier.span.shard for sample in samples if sample.earlier),
    )
    is_local = all(isinstance(place, Path) for place in places)
    results = map_ahead(prepare, samples, 0 if is_local else REQUESTS_AT_ONCE, REQUESTS_AT_ONCE)
    for sample in samples:
        working_on("rendering", origin_of(sample.plan))
        yield next(results)


def _prepare_sample(sample: KeyedPlan, kinds: Collection[str]) -> tuple[RenderedSample, Embeddings, AudioToEmbed]:
    plan, earlier = sample.plan, sample.earlier
    if earlier and sample.is_restorable:
        with nullcontext() if kinds else suppress(Damaged):  # Audio alone is quickly made again.
            return _restore_sample(plan, earlier, kinds)
        with TemporaryDirectory() as folder:
            ClipStore(Path(folder), map_here).fill((plan := deepcopy(plan)).clips())
            return render_sample(plan)[0], {}, {}
    rendered, jobs = render_sample(plan, kinds)
    copied = {job: embedding for job, embedding in earlier.embeddings().items() if job in jobs} if earlier else {}
    return rendered, copied, {job: pcm for job, pcm in jobs.items() if job not in copied}


def _restore_sample(
    plan: PlannedSample, earlier: EarlierSample, kinds: Collection[str]
) -> tuple[RenderedSample, Embeddings, AudioToEmbed]:
    """From its earlier bytes, with the plan's negatives. Where none is to be embedded, the key stands for a hash."""
    data, has_target = earlier.span.fetch(), plan.speech.reference or not plan.speech.pair
    audio = earlier.span.files(data, ["noisy", *["clean"] * bool(has_target), *plan.further_audio])
    name, jobs = plan.key, AudioToEmbed()
    if new_kinds := [kind for kind in kinds if kind not in earlier.kinds]:
        name = audio_hash(noisy := earlier.pcm(data, "noisy"), plan.speech.sample_rate)
        jobs = {EmbeddingKey(kind, name): noisy for kind in new_kinds}
    metadata, copied = earlier.read(data, name)
    wants = {kind: [EmbeddingKey(kind, name)] for kind in kinds}
    for positive in metadata["positives"]:
        wants["speaker"].append(EmbeddingKey("speaker", positive["audio_hash"]))
    metadata["negatives"] = describe_negatives(plan)
    return RenderedSample(metadata, audio, wants, origin_of(plan)), copied, jobs


def prepare_targets(
    targets: Sequence[KeyedPlan], known: KnownNegatives | None
) -> tuple[dict[str, EmbeddingKey], Embeddings, AudioToEmbed]:
    """What each key needs as a reference, the vectors that an earlier dataset has, and the audio of the others."""

    def prepare(target: KeyedPlan) -> KnownNegative | tuple[str, np.ndarray]:
        if known and (negative := known.find(target.reuse_key)):
            return negative
        old = target.earlier if target.is_restorable else None
        pcm = old.pcm(old.span.fetch(), "clean") if old else render_target(target.plan)
        name = audio_hash(pcm, target.plan.speech.sample_rate)
        return (known and known.find(name)) or (name, pcm)

    wants, copied, jobs = {}, Embeddings(), AudioToEmbed()
    for target, prepared in zip(targets, _prepare_all(prepare, targets), strict=True):
        wants[target.plan.key] = job = EmbeddingKey("speaker", prepared[0])
        (copied if isinstance(prepared, KnownNegative) else jobs)[job] = prepared[1]
    return wants, copied, jobs
