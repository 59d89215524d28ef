"""How fast each sample plays its speech, and so how long it is. Neither needs any audio."""

from ..recipes.fields import value_at
from ..recipes.schema import MixKeys
from ..recipes.seeding import digest
from .clips import Clip, sample_key


def sample_speed(speech: Clip, copy: int, mix: MixKeys, seed: int) -> float:
    """A provided pair is stored as it came."""
    if speech.pair or mix.speed == (1, 1):
        return 1.0
    unit = int(digest(seed, "speed", sample_key(speech, copy))[:12], 16) / 16**12
    return value_at(mix.speed, unit, digits=3)


def sample_length(speech: Clip, copy: int, mix: MixKeys, seed: int) -> int:
    return length_at(speech.num_samples, sample_speed(speech, copy, mix, seed))


def length_at(num_samples: int, speed: float) -> int:
    return round(num_samples / speed)
