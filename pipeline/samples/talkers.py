"""A competing talker: what is drawn of one, and where its speech lies in the sample."""

from typing import NamedTuple

import numpy as np

from ...manifests.clips import Clip
from .cropping import draw_start, speech_frames
from .draws import QuickRng
from .mixing import change_speed

FADE_SECONDS = 0.01  # At each end, where a word may be cut.


class Talker(NamedTuple):
    clip: Clip
    place: float  # Seeds where in the clip it starts, since only the audio tells speech from a pause.
    start: int  # In the sample.
    num_samples: int  # In the sample.
    speed: float
    level_db: float  # The sample's speech over it.
    rir: Clip | None

    @property
    def identity(self) -> tuple[object, ...]:
        return self.clip.identity, *self[1:-1], self.rir and self.rir.identity

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.num_samples)


def read_talker(talker: Talker, num_samples: int) -> tuple[np.ndarray, int]:
    """As it lies in a sample of this length, and the offset of its speech in the clip."""
    whole, rate, offset = talker.clip.read(), talker.clip.sample_rate, 0
    if len(whole) > (length := int(talker.num_samples * talker.speed)):
        offset = draw_start(speech_frames(whole, rate), len(whole), length, rate, QuickRng(talker.place))
    return place(whole[offset : offset + length], talker.speed, talker.span, num_samples, rate), offset


def place(speech: np.ndarray, speed: float, span: slice, num_samples: int, sample_rate: int) -> np.ndarray:
    speech, placed = change_speed(speech, speed, span.stop - span.start), np.zeros(num_samples, speech.dtype)
    spoken = np.subtract(speech, speech.mean(), out=placed[span])
    fade = min(round(FADE_SECONDS * sample_rate), len(speech) // 2)
    ramp = (np.arange(fade, dtype=speech.dtype) + 0.5) / fade
    spoken[:fade] *= ramp
    spoken[len(spoken) - fade :] *= ramp[::-1]
    return placed
