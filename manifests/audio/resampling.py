"""Changes the rate of audio. It stands apart from the readers, so that the encoders import without FFmpeg."""

import numpy as np
import soxr


def resample(audio: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return audio if from_rate == to_rate else soxr.resample(audio, from_rate, to_rate)
