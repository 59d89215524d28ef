"""Chooses one channel of a recording that has several."""

from bisect import bisect_left, bisect_right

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


class ChannelPowers:
    """The power of every channel in each frame of a recording, from which a channel is chosen for any stretch."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate, self._num_frames = sample_rate, 0
        self._starts_s: list[float] = []  # Of each block.
        self._blocks: list[tuple[np.ndarray, np.ndarray]] = []  # Its frames' middles in seconds, and their powers.

    def add(self, block: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            powers, hop = frame_power(block.T, self._sample_rate, FRAME_SECONDS)
        self._starts_s.append(self._num_frames / self._sample_rate)
        self._blocks.append(((self._num_frames + hop * (np.arange(powers.shape[1]) + 0.5)) / self._sample_rate, powers))
        self._num_frames += len(block)
        return block

    def choose(self, start_s: float, stop_s: float, is_speech: bool) -> int:
        blocks = self._blocks[max(bisect_right(self._starts_s, start_s) - 1, 0) : bisect_left(self._starts_s, stop_s)]
        if not blocks:
            return 0
        middles_s, powers = (np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
        first, last = np.searchsorted(middles_s, (start_s, stop_s))
        first = min(first, len(middles_s) - 1)
        return _choose_channel(powers[:, first : max(last, first + 1)], is_speech)


def _choose_channel(powers: np.ndarray, is_speech: bool) -> int:
    """The first live channel, and for speech the first live one of those that have the voice."""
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
