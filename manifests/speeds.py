"""How fast each sample plays its speech, and so how long it is. Neither needs any audio."""

from ..common.seeding import uniform_draw
from ..recipes.fields import value_at
from ..recipes.schema import MixKeys
from .clips import Clip, sample_key

UNCHANGED = (1, 1)


def draw_speed(key: str, mix: MixKeys, seed: object) -> float:
    return 1.0 if mix.speed == UNCHANGED else value_at(mix.speed, uniform_draw(seed, "speed", key), digits=3)


def sample_length(speech: Clip, copy: int, mix: MixKeys, seed: object) -> int:
    """A provided pair is stored as it came."""
    if speech.pair or mix.speed == UNCHANGED:
        return speech.num_samples
    return length_at(speech.num_samples, draw_speed(sample_key(speech, copy), mix, seed))


def length_at(num_samples: int, speed: float) -> int:
    return round(num_samples / speed)
