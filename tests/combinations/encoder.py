"""An encoder whose result a test can work out for itself, and which notes all that it is given."""

import hashlib

import numpy as np

from noisemill.pipeline.encoders.clip_encoder import ClipEncoder

EMBEDDED = []


def loudness(audio):
    """Of each eighth."""
    return np.array([np.sqrt(np.mean(np.square(part))) for part in np.array_split(audio, 8)], np.float32)


class Loudness(ClipEncoder):
    def encode(self, clip):
        if hasattr(self, "width"):  # Loading tries it once, to learn that.
            EMBEDDED.append(hashlib.sha256(clip.numpy().tobytes()).hexdigest())
        return loudness(clip.numpy())
