"""Where to cut a crop from a sample, so that it holds speech."""

from typing import Protocol

import numpy as np

from ...manifests.audio.activity import FRAME_SECONDS, PAUSE_FRAMES, frame_power

SPEECH_POWER = 10 ** (-25 / 10)  # Relative to the loudest moment.
LEAST_SPEECH = 0.5  # A crop has this share of the speech that the fullest one has.


class Uniform(Protocol):
    def random(self) -> float: ...


def speech_frames(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Whether each 10 ms frame of clean audio is speech."""
    power, _ = frame_power(audio, sample_rate)
    # The loudest moment must last, or a click would turn all speech into silence.
    moment = min(PAUSE_FRAMES, len(power))
    return power > SPEECH_POWER * np.partition(power, -moment)[-moment]


def draw_start(frames: np.ndarray, total_samples: int, num_samples: int, sample_rate: int, rng: Uniform) -> int:
    """Evenly among the crops of `num_samples` that have enough speech. A shorter sample starts at 0."""
    if (latest := total_samples - num_samples) <= 0:
        return 0
    speech, hop = _speech_in_crops(frames, num_samples, sample_rate)
    allowed = np.flatnonzero(speech >= LEAST_SPEECH * speech.max())
    choice, within = divmod(rng.random() * len(allowed), 1)
    return min(int((allowed[int(choice)] + within) * hop), latest)


def fullest_start(audio: np.ndarray, num_samples: int, sample_rate: int) -> int:
    """Of the first crop of `num_samples` that has the most speech."""
    if (latest := len(audio) - num_samples) <= 0:
        return 0
    speech, hop = _speech_in_crops(speech_frames(audio, sample_rate), num_samples, sample_rate)
    return min(int(speech.argmax()) * hop, latest)


def _speech_in_crops(frames: np.ndarray, num_samples: int, sample_rate: int) -> tuple[np.ndarray, int]:
    """The frames of speech in the crop that starts at each frame, and a frame's length."""
    hop = round(FRAME_SECONDS * sample_rate)
    width = min(max(num_samples // hop, 1), len(frames))
    running = np.concatenate([[0], np.cumsum(frames)])
    return running[width:] - running[: len(running) - width], hop
