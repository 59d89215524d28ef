"""Draws the RIRs of a sample's speaker and of its talker."""

from collections.abc import Callable, Sequence
from functools import cached_property

from ...manifests.clips import Clip
from ...recipes.corpora.simulated.shoebox import is_for_talkers
from .picker import ClipPicker


class RoomPicker:
    def __init__(self, rooms: Sequence[Sequence[Clip]], is_usable: Callable[[Clip], bool] | None = None) -> None:
        """It draws as if only the usable RIRs were there, and asks about few of them. One must be usable."""
        self._rooms, self._picker, self._is_usable = rooms, ClipPicker(rooms), is_usable or bool

    def draw(self, seed: int) -> Clip:
        """As if the positions that are simulated for talkers were not there."""
        if self._is_for_speakers(rir := self._picker.clip(seed)):
            return rir
        return self._first(seed, self._is_for_speakers) or self._first(seed, self._is_usable) or rir

    def other_position(self, rir: Clip, seed: int) -> Clip:
        """In the same room, if that has one."""
        others = filter(self._is_usable, self._picker.in_order(self._numbers[rir.group], seed))
        place = rir.sha256, rir.channel
        return next((clip for clip in others if clip.group == rir.group and (clip.sha256, clip.channel) != place), rir)

    def _is_for_speakers(self, rir: Clip) -> bool:
        return not is_for_talkers(rir.path) and self._is_usable(rir)

    def _first(self, seed: int, is_allowed: Callable[[Clip], bool]) -> Clip | None:
        drawn = self._picker.draw_allowed(seed, 1, (), lambda room, number: is_allowed(self._rooms[room][number]))
        return next((self._rooms[room][number] for room, number in drawn), None)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {clip.group: number for number, clips in enumerate(self._rooms) for clip in clips}
