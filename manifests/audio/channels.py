"""Chooses one channel of a recording that has several."""

from collections.abc import Iterable

import numpy as np

from .activity import frame_power

FRAME_SECONDS = 0.032
# A channel this far below the loudest (20 dB) is a dead or unplugged microphone.
DEAD_POWER = 0.01
# A voice can be quieter than the hum on another channel, but not by more than this (40 dB).
FAINTEST_VOICE_POWER = 1e-4
# From its quiet frames to its loud ones, clean speech spans 25 dB or more, and hiss or hum a few.
CLEAR_RANGE_DB, RANGE_SLACK_DB = 25, 6
LOUD_SHARE, QUIET_SHARE, CLICK_FRAMES = 0.05, 0.1, 3


def choose_channel(blocks: Iterable[np.ndarray], sample_rate: int, is_speech: bool) -> int:
    """The first live channel, and for speech the first live one of those that have the voice."""
    with np.errstate(invalid="ignore", over="ignore"):
        by_block = [frame_power(block.T, sample_rate, FRAME_SECONDS)[0] for block in blocks]
    powers = np.concatenate(by_block, axis=1) if by_block else np.zeros((1, 1))
    if not np.isfinite(powers).all():
        return 0
    power = powers.mean(axis=1)
    if is_speech:
        is_audible = power >= FAINTEST_VOICE_POWER * power.max()
        ranges_db = np.array(list(map(_range_db, powers))) * is_audible
        power *= ranges_db >= min(ranges_db.max(), CLEAR_RANGE_DB) - RANGE_SLACK_DB
    return int(np.argmax(power >= DEAD_POWER * power.max()))


def _range_db(powers: np.ndarray) -> float:
    """Digital silence and a few clicks would give any channel a wide range, so neither counts."""
    ordered = np.sort(powers[powers > 0])[:-CLICK_FRAMES]
    if not len(ordered):
        return 0.0
    loud, quiet = ordered[int((1 - LOUD_SHARE) * len(ordered)) :].mean(), ordered[int(QUIET_SHARE * len(ordered))]
    return float(10 * np.log10(loud / quiet))
