"""A rendered sample on its way to a shard: its encoded audio, and the embeddings that it still lacks."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dataset.shards import Sample, encode_flac
from ..encoders.embeddings import AudioToEmbed, EmbeddingKey, Embeddings, audio_hash
from ..samples.plan import PlannedSample
from ..samples.render import describe_mixture, describe_sample, render_mixtures


@dataclass(frozen=True)
class RenderedSample:
    """A sample that lacks only its embeddings."""

    metadata: dict[str, Any]
    audio: dict[str, bytes]
    wants: dict[str, list[EmbeddingKey]]  # By kind: the input, and for the speaker its positives.
    negatives: list[int]  # Rows of the split's voices.

    def assemble(self, embeddings: Embeddings, voices: np.ndarray | None) -> Sample:
        """`voices` holds the speaker embedding of each segment of the split, if its samples have negatives."""
        members = {kind: embeddings[jobs[0]] for kind, jobs in self.wants.items()}
        if "speaker" in members:
            members["positives"] = positives = np.stack([embeddings[job] for job in self.wants["speaker"]])[1:]
            members["negatives"] = positives[:0] if voices is None else voices[self.negatives]
        return Sample(self.metadata, self.audio, members)


def render_sample(plan: PlannedSample, kinds: Collection[str] = ()) -> tuple[RenderedSample, AudioToEmbed]:
    """The sample, and the audio that its embeddings of these kinds are to be computed from."""
    rate = plan.speech.sample_rate
    mixture, *positives = render_mixtures(plan, plan.positives)
    metadata = describe_sample(plan, mixture)
    jobs: AudioToEmbed = {}
    wants: dict[str, list[EmbeddingKey]] = {}
    if kinds:
        heard = [(audio_hash(each.noisy, rate), each.noisy) for each in (mixture, *positives)]
        for kind in kinds:
            own = [(EmbeddingKey(kind, name), pcm) for name, pcm in (heard if kind == "speaker" else heard[:1])]
            wants[kind] = [job for job, _ in own]
            jobs.update(own)
        for distortion, positive, (name, _) in zip(plan.positives, positives, heard[1:], strict=True):
            metadata["positives"].append({**describe_mixture(distortion, positive), "audio_hash": name})
    signals = {"noisy": mixture.noisy, "clean": mixture.clean}
    audio = {name: encode_flac(pcm, rate) for name, pcm in signals.items() if pcm is not None}
    return RenderedSample(metadata, audio, wants, [negative.segment for negative in plan.negatives]), jobs
