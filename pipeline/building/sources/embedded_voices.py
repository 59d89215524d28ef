"""What a speaker encoder hears in segments of speech. No stretch is embedded twice, in this build or a later one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ....common.seeding import digest
from ....manifests.clips import Clip
from ....manifests.duplicates.voiceprints import (
    Stretch,
    count_stretches,
    embedded_piece,
    encoder_method,
    narrowed,
    stretches_to_embed,
)
from ....recipes.embeddings import EncoderChoice
from ....recipes.schema import Recipe
from ...encoders.embeddings import CALLS_AT_ONCE, EmbeddingKey
from ...executor.ray_executor import Executor, run_ahead
from .clip_store import ClipStore, SourceIsGone
from .source_cache import SourceCache

if TYPE_CHECKING:
    from ..embedding.encoder_actors import EncoderActors

VOICES_KIND = "splits.voices"  # No embedding can have this name.
# The size of a batch changes an embedding's last bits, and its other members do not. So every call is filled up to
# this, which is a whole number of batches, and neither the workers nor the cache can change a voiceprint.
STRETCHES_PER_CALL = {"cpu": 40, "cuda": 160}
SEGMENTS_PER_TASK = 32

Wanted = tuple[Clip, dict[str, Stretch]]  # A segment, and stretches of it by their keys.


@dataclass(frozen=True)
class VoiceEncoder:
    encoders: "EncoderActors"
    kind: str  # Of the actors' encoders.
    executor: Executor
    known: Mapping[str, bytes]  # An earlier build's `pieces`.
    pieces: dict[str, bytes] = field(default_factory=dict)  # All that it was asked for, by key.

    @property
    def method(self) -> str:
        identity = self.encoders.identities[self.kind]
        return encoder_method(identity["encoder"], identity["fingerprint"], identity["width"])

    def voiceprints(
        self, wanted: Iterable[tuple[Clip, Sequence[Stretch]]], store: ClipStore, speech: Sequence[Clip]
    ) -> list[bytes]:
        """Of each segment, from those of the stretches that it has. `speech` is all that the build may read later."""
        method, keys, new = self.method, [], list[Wanted]()
        for segment, stretches in wanted:
            stem = digest(method, segment.scanned.key, segment.start, segment.num_samples)[:32]
            count = count_stretches(segment.num_samples, segment.sample_rate)
            by_key = {f"{stem}/{one.number}/{one.is_narrow:d}": one for one in stretches if one.number < count}
            keys.append(list(by_key))
            self.pieces.update((key, self.known[key]) for key in by_key if key in self.known)
            if lacking := {key: stretch for key, stretch in by_key.items() if key not in self.pieces}:
                new.append((segment, lacking))
                self.pieces.update(dict.fromkeys(lacking, b""))  # As silence stays.
        if new:
            _store([segment for segment, _ in new], store, speech)
            self._embed(new)
        return [b"".join(self.pieces[key] for key in of_segment) for of_segment in keys]

    def _embed(self, segments: Sequence[Wanted]) -> None:
        actors, size = self.encoders.actors, STRETCHES_PER_CALL[self.encoders.device]
        owners, rate = {key: segment for segment, keys in segments for key in keys}, segments[0][0].sample_rate

        def calls() -> Iterator[Any]:
            read = self.executor.stream(_read_stretches, segments, "Hearing the voices", SEGMENTS_PER_TASK)
            stretches, turns = chain.from_iterable(read), cycle(actors)
            while chunk := list(islice(stretches, size)):
                origins = {key: owners[key].location for key, _ in chunk}
                chunk += [(f"filling/{row}", chunk[0][1]) for row in range(len(chunk), size)]
                jobs = {EmbeddingKey(self.kind, key): pcm for key, pcm in chunk}
                yield next(turns).embed.remote(jobs, rate, origins)

        for embeddings in run_ahead(calls(), CALLS_AT_ONCE * len(actors), "hearing the voices"):
            for (_, key), vector in embeddings.items():
                if key in owners:
                    self.pieces[key] = embedded_piece(owners[key].duration_s, vector)


def _read_stretches(wanted: Wanted) -> list[tuple[str, np.ndarray]]:
    segment, by_key = wanted
    pcms = stretches_to_embed(segment.read(), segment.sample_rate)
    return [
        (key, narrowed(pcms[number], segment.sample_rate) if is_narrow else pcms[number])
        for key, (number, is_narrow) in by_key.items()
        if pcms[number].any()
    ]


def _store(segments: Sequence[Clip], store: ClipStore, speech: Iterable[Clip]) -> None:
    """With the other parts of their files, which would otherwise be fetched once more."""
    blobs = {segment.scanned.blob for segment in segments} - {None}
    try:
        store.fill([*segments, *(clip for clip in speech if clip.part and clip.scanned.blob in blobs)])
    except SourceIsGone as error:
        raise SourceIsGone(
            f"{error} Here it is the speaker encoder that has not heard it. To compare voices by what the scan "
            "kept, set splits.voices to {encoder: null}."
        ) from None


def voice_choices(recipe: Recipe) -> dict[str, EncoderChoice]:
    """The encoder of voices by its kind, which is `speaker` where it is the recipe's own. It may be none."""
    choice, speaker = recipe.voice_encoder, recipe.embeddings.speaker
    if choice and speaker and (choice.encoder, choice.model) == (speaker.encoder, speaker.model):
        return {"speaker": speaker}
    return {VOICES_KIND: choice} if choice else {}


def start_with_voices(
    choices: Mapping[str, EncoderChoice], recipe: Recipe, executor: Executor, cache: SourceCache
) -> tuple["EncoderActors | None", VoiceEncoder | None]:
    """One pool of actors, for the embeddings in `choices` and for the recipe's voices."""
    for_voices = voice_choices(recipe)
    if not (choices or for_voices):
        return None, None
    from ..embedding.encoder_actors import start_encoders  # It imports torch.

    pool = start_encoders({**choices, **for_voices}, executor)
    encoders = replace(pool, identities={kind: pool.identities[kind] for kind in choices}) if choices else None
    return encoders, VoiceEncoder(pool, next(iter(for_voices)), executor, cache.voices()) if for_voices else None
