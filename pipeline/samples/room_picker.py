"""Draws the RIRs of a sample's speaker and of its talker."""

from collections.abc import Sequence
from functools import cached_property

from ...manifests.clips import Clip
from ...recipes.corpora.simulated.shoebox import is_for_talkers
from .picker import ClipPicker


class RoomPicker:
    def __init__(self, rooms: Sequence[Sequence[Clip]]) -> None:
        self._rooms, self._picker = rooms, ClipPicker(rooms)

    def draw(self, seed: int) -> Clip:
        """As if the positions that are simulated for talkers were not there."""
        if not is_for_talkers((rir := self._picker.clip(seed)).path):
            return rir
        rooms = self._rooms
        drawn = self._picker.draw_allowed(seed, 1, (), lambda room, n: not is_for_talkers(rooms[room][n].path))
        return next((rooms[room][n] for room, n in drawn), rir)

    def other_position(self, rir: Clip, seed: int) -> Clip:
        """In the same room, if that has one."""
        others = self._picker.in_order(self._numbers[rir.group], seed)
        place = rir.sha256, rir.channel
        return next((clip for clip in others if clip.group == rir.group and (clip.sha256, clip.channel) != place), rir)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {clip.group: number for number, clips in enumerate(self._rooms) for clip in clips}
