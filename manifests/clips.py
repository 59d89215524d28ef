"""A cut reduced to plain values, so that workers can plan and render without importing Lhotse."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import soundfile

from ..recipes.errors import UserError
from .activity import Span
from .audio import read_span

if TYPE_CHECKING:
    from lhotse import MonoCut


@dataclass(frozen=True, slots=True)
class Clip:
    """A speech segment, a noise or an RIR. Positions are in samples at `sample_rate`, the dataset's."""

    source: str
    path: str
    segment: int
    group: str
    location: str
    sha256: str
    channel: int
    sample_rate: int
    start: int
    num_samples: int
    language: str | None = None
    text: str | None = None
    silences: tuple[Span, ...] = ()
    rt60_s: float | None = None

    @classmethod
    def from_cut(cls, cut: "MonoCut", sample_rate: int) -> Self:
        supervision = cut.supervisions[0]
        custom = supervision.custom
        return cls(
            source=custom["source"],
            path=custom["path"],
            segment=custom["segment"],
            group=custom["group"],
            location=cut.recording.sources[0].source,
            sha256=custom["sha256"],
            channel=cut.channel,
            sample_rate=sample_rate,
            start=round(cut.start * sample_rate),
            num_samples=round(cut.duration * sample_rate),
            language=supervision.language,
            text=supervision.text,
            silences=tuple(
                (round(start_s * sample_rate), round(end_s * sample_rate))
                for start_s, end_s in custom.get("silences_s", ())
            ),
            rt60_s=custom.get("rt60_s"),
        )

    @property
    def duration_s(self) -> float:
        return self.num_samples / self.sample_rate

    def read(self, offset: int = 0, num_samples: int | None = None) -> np.ndarray:
        wanted = self.num_samples if num_samples is None else num_samples
        try:
            audio = read_span(self.location, self.channel, self.start + offset, wanted, self.sample_rate)
            if len(audio) == wanted and np.isfinite(audio).all():
                return audio.astype(np.float64)
        except (OSError, soundfile.SoundFileError, IndexError):
            pass
        raise UserError(f"{self.location} no longer reads as it did when it was scanned. Run the build again.")
