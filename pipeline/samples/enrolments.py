"""Chooses the segment whose speech introduces a sample's speaker."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...manifests.clips import Clip
from .picker import Order, Picker, name_to_draw


class Enrolment(NamedTuple):
    """A segment gives one clip, whoever draws it, so that the clip is embedded once."""

    segment: int  # Its number within the split.
    clip: Clip
    num_samples: int


class EnrolmentPicker:
    """Of one speaker's segments, or of those of groups that were joined."""

    def __init__(self, clips: Sequence[Clip], num_samples: int) -> None:
        clips = list(clips)
        self._picker = Picker(map(name_to_draw, clips))
        self._groups = _numbered([clip.group for clip in clips])
        self._files = _numbered([f"{clip.source}/{clip.path}" for clip in clips])
        self._contents = _numbered([(clip.reference or clip).sha256 for clip in clips])
        self._names = _numbered([clip.name for clip in clips])
        self._originals = _numbered([clip.copy_of or clip.name for clip in clips])
        # Where no copies were sought, one in another container still has these in common.
        self._sounds = _numbered(
            [(clip.measured and (clip.num_samples, clip.measured)) or n for n, clip in enumerate(clips)]
        )
        self._starts, lengths = np.array([(clip.start, clip.num_samples) for clip in clips]).T
        self._ends, self._is_short = self._starts + lengths, lengths < num_samples
        self._is_clean = np.array([clip.pair is None or clip.reference is not None for clip in clips])
        self._may_be_anyone = [clip.train_only for clip in clips]

    def draw(self, target: int, seed: int) -> int | None:
        """Of another recording if there is one, and then of the full length if there is one."""
        is_same_recording = (self._files == self._files[target]) | (self._contents == self._contents[target])
        overlaps = is_same_recording & (self._starts < self._ends[target]) & (self._ends > self._starts[target])
        # Joined groups share a recording, and need not be one person.
        is_allowed = (self._groups == self._groups[target]) & (self._sounds != self._sounds[target])
        # A copy may be cut elsewhere, so none of its segments is known to be other speech.
        is_copy = (self._originals == self._originals[target]) & (self._names != self._names[target])
        is_allowed &= self._is_clean & ~overlaps & ~is_copy
        if self._may_be_anyone[target]:
            is_allowed &= is_same_recording
        ranks = (4 * ~is_allowed + 2 * is_same_recording + self._is_short) << 32 | self._picker.ranks(Order(seed))
        return best if is_allowed[best := int(ranks.argmin())] else None


def _numbered(values: Sequence[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])
