"""A dataset's samples as Lhotse cuts, whose audio loads from the shards."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import soundfile
from lhotse import AudioSource, MonoCut, Recording, SupervisionSegment

from ....common.errors import UserError
from ..storage.sample_store import SampleStore
from ..storage.shards import INDEX_COLUMNS
from ..storage.spans import SampleSpan

SIDES = ("noisy", "clean")
LABELS = ("text", "language", "speaker")  # Lhotse has fields for these.
DESCRIBED_COLUMNS = (
    *("snr_db", "level_dbfs", "mixture", "speed", "noise_groups", "babble_speakers", "room", "rt60_s", "distortions"),
    *("source", "path", "copy", "band_hz"),
)
ROWS_AT_ONCE = 1024


def make_cut(
    facts: Mapping[str, Any], kept: Collection[str], sides: Collection[str], recording: Callable[[str, str], Recording]
) -> MonoCut:
    """`facts` are a sample's JSON or its row of the index. `recording` makes one from a side and an id."""
    key = facts["key"]
    noisy, labels = recording("noisy", key), {name: facts[name] for name in LABELS}
    custom = {name: facts[name] for name in kept if name in facts}
    supervision = SupervisionSegment(key, key, 0.0, noisy.duration, 0, **labels, custom=custom)
    clean = {"clean": recording("clean", f"{key}-clean")} if "clean" in sides else None
    return MonoCut(key, 0.0, noisy.duration, 0, [supervision], recording=noisy, custom=clean)


class IndexedCuts:
    """Made from the index alone, so that a sampler reads no shard."""

    def __init__(self, store: SampleStore, index: pa.Table, fields: Collection[str], sample_rate: int) -> None:
        self.store, self.index, self.fields, self.sample_rate = store, index, fields, sample_rate
        self.described = [*DESCRIBED_COLUMNS, *(name for name in index.column_names if name not in INDEX_COLUMNS)]

    def __len__(self) -> int:
        return len(self.store)

    def __iter__(self) -> Iterator[MonoCut]:
        store = self.store.for_this_process()
        for first in range(0, len(store), ROWS_AT_ONCE):
            for row, facts in enumerate(self.index.slice(first, ROWS_AT_ONCE).to_pylist(), first):
                if "text" not in facts:  # Only the shards are sure to have it.
                    facts["text"] = store.read([row], ["json"])[0]["json"]["text"]
                yield self._cut(facts, store.span(row))

    def _cut(self, facts: Mapping[str, Any], span: SampleSpan) -> MonoCut:
        def recording(side: str, name: str) -> Recording:
            source = ShardAudio("noisemill-shard", [0], f"{span.shard}#{span.key}.{side}.flac", span=span, side=side)
            duration_s = span.num_samples / self.sample_rate
            return ShardRecording(name, [source], self.sample_rate, span.num_samples, duration_s)

        return make_cut(facts, self.described, self.fields, recording)


@dataclass(repr=False, kw_only=True)
class ShardAudio(AudioSource):
    span: SampleSpan
    side: str

    def _prepare_for_reading(self, offset: float, duration: float | None) -> io.BytesIO:
        return io.BytesIO(self.span.files(self.span.fetch(), [self.side])[self.side])

    def _get_format(self) -> str:
        return "flac"


class ShardRecording(Recording):
    def move_to_memory(
        self,
        channels: Any = None,
        offset: float | None = None,
        duration: float | None = None,
        format: str | None = None,
    ) -> Recording:
        """Lhotse's own would open the source as a file."""
        if offset:
            raise UserError(
                "Lhotse's move_to_memory would shift a truncated cut against its target. Call it before truncating."
            )
        audio = self.load_audio(channels, duration=duration)
        subtype = "FLOAT" if format in (None, "wav") else None
        soundfile.write(file := io.BytesIO(), audio.T, self.sampling_rate, subtype, format=format or "wav")
        return Recording.from_bytes(file.getvalue(), self.id)
