"""Draws other speakers for a sample: its competing talker and its babble."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate

from ...common.errors import UserError
from ...manifests.clips import Clip
from ...manifests.splits.splitting import Split
from ...manifests.splits.tying import tied_speakers
from ...recipes.schema import MixKeys
from .draws import QuickRng, draw_count, draw_value
from .noises import draw_crop
from .picker import SEED_BITS, ClipPicker
from .planned import Noise, PlannedSample
from .room_picker import RoomPicker
from .talkers import Talker


class OtherVoices:
    """Segments and speakers go by their numbers within the split."""

    def __init__(self, split: Split, mix: MixKeys, rooms: RoomPicker, has_negatives: bool) -> None:
        self._split, self._mix, self._rooms = split, mix, rooms
        self.first_segments = [0, *accumulate(map(len, split.speakers))]
        # A look through all the speech takes a while where it is a dataset's table, so it is made only if needed.
        speakers = split.speakers if has_negatives or mix.babble_probability or mix.talker_probability else []
        self._alike = {speaker: {speaker, *alike} for speaker, alike in tied_speakers(speakers, split.ties).items()}
        self.picker = ClipPicker(speakers)

    def speaker_of(self, segment: int) -> int:
        return bisect_right(self.first_segments, segment) - 1

    def barred(self, segment: int) -> Collection[int]:
        """Its speaker, and those who are tied to that one."""
        speaker = self.speaker_of(segment)
        return self._alike.get(speaker, (speaker,))

    def with_talker(self, plan: PlannedSample, segment: int, rng: QuickRng) -> PlannedSample:
        mix, mixture = self._mix, plan.mixture
        if mixture is None or mixture.kind != "noisy" or rng.random() >= mix.talker_probability:
            return plan
        if not (clips := self._draw(segment, 1, rng)):
            raise self.too_few(segment, "to be its competing talker", "set mix.talker_probability to 0")
        # At the sample's speed, or a model would know the target as the voice that was resampled.
        length = min(
            round(draw_value(mix.talker_share, rng) * plan.num_samples), int(clips[0].num_samples / plan.speed)
        )
        start, level_db = rng.integers(plan.num_samples - length + 1), draw_value(mix.talker_db, rng)
        talker = Talker(clips[0], rng.random(), start, length, plan.speed, level_db, mixture.rir)
        room_seed = rng.getrandbits(SEED_BITS)
        if rng.random() < mix.absent_probability:  # The talker takes the speaker's place.
            return replace(plan, mixture=mixture._replace(kind="absent", talker=talker), positives=(), negatives=())
        if mixture.rir:
            talker = talker._replace(rir=self._rooms.other_position(mixture.rir, room_seed))
        return replace(plan, mixture=mixture._replace(talker=talker))

    def draw_babble(self, segment: int, num_samples: int, rng: QuickRng) -> tuple[Noise, ...]:
        if rng.random() >= self._mix.babble_probability:
            return ()
        if not (talkers := self._draw(segment, draw_count(self._mix.babble_talkers, rng), rng)):
            raise self.too_few(segment, "to make babble of", "set mix.babble_probability to 0")
        return tuple([Noise(clip, draw_crop(clip, num_samples, rng.random())[0], 0.0) for clip in talkers])

    def too_few(self, segment: int, purpose: str, fix: str) -> UserError:
        split = self._split
        return UserError(
            f"Beside {split.segments[segment].group} and any voices tied to it, the split {split.name} has no "
            f"speaker {purpose}. Give it more speakers, widen any `where`, or {fix}."
        )

    def _draw(self, segment: int, count: int, rng: QuickRng) -> list[Clip]:
        """Segments of speakers who are not tied to its own."""
        speakers = self._split.speakers
        drawn = self.picker.draw_allowed(
            rng.getrandbits(SEED_BITS), count, self.barred(segment), lambda speaker, n: not speakers[speaker][n].pair
        )
        return [speakers[speaker][number] for speaker, number in drawn]
