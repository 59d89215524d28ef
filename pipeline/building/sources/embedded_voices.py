"""The speakers' voices as a speaker encoder hears them, for `splits.voices.encoder`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ....common.devices import DeviceRequest
from ....manifests.clips import Clip
from ....manifests.duplicates.voiceprints import pieces_of
from ....manifests.duplicates.voices import Voice
from ....recipes.embeddings import SpeakerChoice
from ....recipes.voices import VoiceKeys
from ...encoders.embeddings import CALLS_AT_ONCE, AudioToEmbed, EmbeddingKey
from ...executor.ray_executor import Executor, run_ahead
from ..embedding.encoder_actors import start_encoders

KIND = "voices"


def embed_voices(speakers: Mapping[str, Sequence[Clip]], keys: VoiceKeys, executor: Executor) -> dict[str, Voice]:
    # On CPUs, since a build's own encoders hold every GPU by now, and a plan must give the splits of its build.
    on_cpus = Executor(executor.progress, executor.is_cluster, DeviceRequest("cpu"))
    encoders = start_encoders({KIND: SpeakerChoice(encoder=keys.encoder, model=keys.model)}, on_cpus)
    actors, seconds = encoders.actors, []

    def calls() -> Iterator[Any]:
        """One for each speaker, so that no other speaker's audio changes its rounding."""
        read = executor.stream(_read_pieces, list(speakers.values()), "Comparing voices")
        for number, (clips, pieces) in enumerate(zip(speakers.values(), read, strict=True)):
            rate = clips[0].sample_rate
            seconds.append(np.array([len(pcm) / rate for pcm in pieces.values()]))
            files = {clip.sha256: clip.location for clip in clips}
            origins = {piece.audio_hash: files[piece.audio_hash.partition("/")[0]] for piece in pieces}
            yield actors[number % len(actors)].embed.remote(pieces, rate, origins)

    embedded = run_ahead(calls(), CALLS_AT_ONCE * len(actors), "comparing voices")
    vectors = [np.array(list(embeddings.values())) for embeddings in embedded]
    return dict(zip(speakers, map(Voice, seconds, vectors), strict=True))


def _read_pieces(clips: Sequence[Clip]) -> AudioToEmbed:
    """At one level, as 16-bit audio."""
    pieces = {}
    for clip in clips:
        for piece in pieces_of(clip.num_samples, clip.sample_rate):
            audio = clip.read(piece.start, piece.stop - piece.start)
            audio = audio - audio.mean()
            if peak := np.abs(audio).max():
                key = EmbeddingKey(KIND, f"{clip.sha256}/{piece.start}")
                pieces[key] = np.round(audio / peak * 2**14).astype("<i2")
    return pieces
