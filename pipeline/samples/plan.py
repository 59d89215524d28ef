"""Makes every random draw of a build. It reads no audio."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from ...manifests.clips import Clip, sample_key
from ...manifests.splits.splitting import Split
from ...manifests.splits.tying import tied_speakers
from ...recipes.errors import UserError
from ...recipes.fields import values_of
from ...recipes.schema import Recipe, SnrOver, Target
from ...recipes.seeding import digest
from .dice import QuickDice, draw_count, draw_value
from .distorting import Drawn, Size, draw_distortions
from .mixing import loop_period
from .picker import TICKET_BITS, ClipPicker

CROP_TRIES = 16
# A crop with less sound than this counts as silent: nearly all of the "noisy" sample would be clean.
AUDIBLE_SHARE = 0.25

Slot = tuple[int, int]  # A segment's number within its split, and the copy.


class Noise(NamedTuple):
    clip: Clip
    offset: int
    gain_db: float  # Its power over that of the first noise.


class PlannedMixture(NamedTuple):
    """All that makes one input of its speech."""

    snr_db: float
    level_dbfs: float
    noise: Clip  # A noise, or a pair whose noise is borrowed.
    noise_offset: int
    replaced_crop: bool
    rir: Clip | None
    snr_over: SnrOver
    extra_noises: tuple[Noise, ...]
    distortions: tuple[Drawn, ...]

    @property
    def noises(self) -> tuple[Noise, ...]:
        return Noise(self.noise, self.noise_offset, 0.0), *self.extra_noises

    @property
    def identity(self) -> tuple[object, ...]:
        plain = self.snr_db, self.level_dbfs, self.noise.identity, self.noise_offset, self.rir and self.rir.identity
        extras = [(clip.identity, offset, gain_db) for clip, offset, gain_db in self.extra_noises]
        return (
            (*plain, self.snr_over, extras, self.distortions)
            if extras or self.distortions or self.snr_over != "sample"
            else plain
        )


class Negative(NamedTuple):
    segment: int  # Its number within the split.
    speaker: str
    key: str


@dataclass(frozen=True, slots=True)
class PlannedSample:
    key: str
    split: str
    speech: Clip
    copy: int
    target: Target
    distortion: PlannedMixture | None  # None for a provided pair.
    positives: tuple[PlannedMixture, ...] = ()
    negatives: tuple[Negative, ...] = ()

    def checksum(self) -> str:
        """Of all that shapes the sample, its files' contents included, but for its negatives, which have their own."""
        mixtures = [own.identity for own in (self.distortion, *self.positives) if own]
        facts = self.key, self.split, self.target, self.speech.identity, mixtures
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class SplitPlanner:
    """Plans any sample of one split, on its own: the draws depend on the seed and the sample's key.

    No draw's outcome shifts another draw, so a noise, room or speaker changes only the samples that gain or lose it.
    """

    def __init__(self, split: Split, recipe: Recipe) -> None:
        self.split, self.recipe, self.mix = split, recipe, recipe.mix_of(split.name)
        self.seed: object = recipe.seed
        self.num_positives = 0 if split.is_test_set else recipe.groups.positives
        self.num_negatives = 0 if split.is_test_set else recipe.groups.negatives
        self.segments = split.segments
        self._first_keys = [sample_key(clip, 0) for clip in self.segments]
        self._first_segments = [0, *accumulate(map(len, split.speakers))]
        tied = tied_speakers(split.speakers, split.ties)
        self._no_negatives = {own: {own, *others} for own, others in tied.items()}
        self._speakers, self._rooms = ClipPicker(split.speakers), ClipPicker(split.rooms)
        noises = split.noises or (noises_of_pairs(split) if self.num_positives else [])
        self._noises = ClipPicker(noises, lambda clip: repr(clip.pair.noise_groups) if clip.pair else clip.group)
        self._has_extra_noises = max(values_of(self.mix.noises)) > 1

    def with_seed(self, seed: object) -> Self:
        """Draws afresh, at no cost, for any seed that JSON can hold."""
        planner = shallow_copy(self)
        planner.seed = seed
        return planner

    def shards(self) -> list[list[Slot]]:
        """Every sample of the split, shuffled and cut into shards."""
        slots = [(segment, copy) for segment, clip in enumerate(self.segments) for copy in range(clip.copies)]
        slots.sort(key=lambda slot: digest(self.seed, "order", self._key(*slot)))
        size = self.recipe.shards.samples
        return [slots[start : start + size] for start in range(0, len(slots), size)]

    def plan(self, slots: Sequence[Slot]) -> list[PlannedSample]:
        return [self.plan_sample(*slot, self.num_positives, self.num_negatives) for slot in slots]

    def plan_targets(self, segments: Sequence[int]) -> list[PlannedSample]:
        """The first copy of each segment without its groupings: enough to render what others use as a negative."""
        return [self.plan_sample(segment, 0, 0, 0) for segment in segments]

    def _key(self, segment: int, copy: int) -> str:
        return sample_key(self.segments[segment], copy) if copy else self._first_keys[segment]

    def plan_sample(
        self, segment: int, copy: int, num_positives: int, num_negatives: int, *, speech: Clip | None = None
    ) -> PlannedSample:
        """`speech`, such as a crop, takes the segment's place."""
        speech, key = speech or self.segments[segment], self._key(segment, copy)
        # The positives come last and the negatives take one ticket, so a change to `groups` leaves the audio as it was.
        rng = QuickDice(digest(self.seed, "mix", key))
        negatives_ticket = rng.getrandbits(TICKET_BITS)
        return PlannedSample(
            key=key,
            split=self.split.name,
            speech=speech,
            copy=copy,
            target=self.mix.target,
            distortion=None if speech.pair else self._draw_mixture(speech, rng, key),
            positives=tuple([self._draw_mixture(speech, rng, key, n) for n in range(num_positives)]),
            negatives=self._draw_negatives(segment, negatives_ticket) if num_negatives else (),
        )

    def _draw_mixture(self, speech: Clip, rng: QuickDice, *name: object) -> PlannedMixture:
        """It takes as much from `rng` whatever comes up. Further noises and distortions have their own, by `name`."""
        mix, seed = self.mix, self.seed
        snr_db, level_dbfs = draw_value(mix.snr_db, rng), draw_value(mix.level_dbfs, rng)
        is_reverberant, place = rng.random() < mix.reverb_probability, rng.random()
        noise_ticket, room_ticket = rng.getrandbits(TICKET_BITS), rng.getrandbits(TICKET_BITS)
        rir = self._rooms.clip(room_ticket) if is_reverberant else None
        noise = self._noises.clip(noise_ticket)
        offset, replaced = _draw_crop(noise, speech.num_samples, place)
        extras: tuple[Noise, ...] = ()
        if self._has_extra_noises:
            own_rng = QuickDice(digest(seed, "noises", *name))
            extras, any_replaced = self._draw_extra_noises(speech, noise_ticket, own_rng)
            replaced |= any_replaced
        size = Size(speech.num_samples, speech.sample_rate)
        distortions = draw_distortions(mix.distortions, size, seed, "distortions", *name) if mix.distortions else ()
        return PlannedMixture(snr_db, level_dbfs, noise, offset, replaced, rir, mix.snr_over, extras, distortions)

    def _draw_extra_noises(self, speech: Clip, ticket: int, rng: QuickDice) -> tuple[tuple[Noise, ...], bool]:
        """Those that follow the first in the ticket's order, and whether any crop was replaced."""
        extras, any_replaced = [], False
        for clip in self._noises.clips(ticket, draw_count(self.mix.noises, rng))[1:]:
            offset, replaced = _draw_crop(clip, speech.num_samples, rng.random())
            extras.append(Noise(clip, offset, draw_value(self.mix.extra_noise_db, rng)))
            any_replaced |= replaced
        return tuple(extras), any_replaced

    def _draw_negatives(self, segment: int, ticket: int) -> tuple[Negative, ...]:
        """As many different speakers, not tied to its own, as the split has: the first copy of a segment of each."""
        firsts = self._first_segments
        own = bisect_right(firsts, segment) - 1
        drawn = self._speakers.draw(ticket, self.num_negatives, barred=self._no_negatives.get(own, (own,)))
        segments = [firsts[speaker] + number for speaker, number in drawn]
        return tuple([Negative(n, self.segments[n].group, self._first_keys[n]) for n in segments])


def noises_of_pairs(split: Split) -> list[list[Clip]]:
    """Where a recipe has no noise source, positives borrow what the pairs add to their clean speech."""
    groups = defaultdict(list)
    for clip in split.segments:
        if clip.pair and clip.silences != ((0, clip.num_samples),):
            groups[clip.pair.noise_groups].append(clip)
    if not groups:
        raise UserError(
            f"No pair of the split {split.name} has any noise to make positives with. "
            "Add a noise source, or set groups.positives to 0."
        )
    return [groups[labels] for labels in sorted(groups)]


def _draw_crop(noise: Clip, num_samples: int, place: float) -> tuple[int, bool]:
    """Where the noise starts, for a random `place` from 0 to 1, and whether it was silent there."""
    spare = noise.num_samples - num_samples
    if spare < 0:
        return int(place * loop_period(noise.num_samples, noise.sample_rate)), False
    first = int(place * (spare + 1))
    silent = sum(max(min(end, first + num_samples) - max(start, first), 0) for start, end in noise.silences)
    if 1 - silent / num_samples >= AUDIBLE_SHARE:
        return first, False
    starts, ends = np.array(noise.silences).T
    # The last resort starts where the sound does, so that even a lone bark in a long file is found.
    last = min(ends[0] if starts[0] == 0 else 0, spare)
    offsets = np.array([first, *QuickDice(place).integers(spare + 1, size=CROP_TRIES - 1), last])
    overlaps = np.minimum(ends, offsets[:, None] + num_samples) - np.maximum(starts, offsets[:, None])
    audible = 1 - overlaps.clip(min=0).sum(axis=1) / num_samples
    best = int(np.minimum(audible, AUDIBLE_SHARE).argmax())
    return int(offsets[best]), best > 0
