"""A competing talker: what is drawn of one, and where its speech lies in the sample."""

from typing import NamedTuple

import numpy as np

from ...manifests.clips import Clip
from .cropping import draw_start, speech_frames
from .draws import QuickRng

FADE_SECONDS = 0.01  # At each end, where a word may be cut.


class Talker(NamedTuple):
    clip: Clip
    place: float  # Seeds where in the clip it starts, since only the audio tells speech from a pause.
    start: int  # In the sample.
    num_samples: int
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
    if len(whole) > talker.num_samples:
        offset = draw_start(speech_frames(whole, rate), len(whole), talker.num_samples, rate, QuickRng(talker.place))
    return place(whole[offset : offset + talker.num_samples], talker.start, num_samples, rate), offset


def place(speech: np.ndarray, start: int, num_samples: int, sample_rate: int) -> np.ndarray:
    placed = np.zeros(num_samples, speech.dtype)
    spoken = np.subtract(speech, speech.mean(), out=placed[start : start + len(speech)])
    fade = min(round(FADE_SECONDS * sample_rate), len(speech) // 2)
    ramp = (np.arange(fade, dtype=speech.dtype) + 0.5) / fade
    spoken[:fade] *= ramp
    spoken[len(spoken) - fade :] *= ramp[::-1]
    return placed
