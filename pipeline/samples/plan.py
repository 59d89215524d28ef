"""Makes every random draw of a build. It reads no audio."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, cycle, islice
from random import Random
from typing import NamedTuple

import numpy as np

from ...manifests.clips import Clip, sample_key
from ...manifests.splits.splitting import Split
from ...manifests.splits.tying import tied_speakers
from ...recipes.errors import UserError
from ...recipes.fields import values_of
from ...recipes.schema import Recipe, SnrOver, Target
from ...recipes.seeding import digest, generator
from .dice import Dice, QuickDice, draw_count, draw_value
from .distorting import Drawn, Size, draw_distortions
from .mixing import loop_period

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
        """Of all that shapes the sample, its files' contents included."""
        mixtures = [own.identity for own in (self.distortion, *self.positives) if own]
        negatives = list(map(tuple, self.negatives))
        facts = self.key, self.split, self.target, self.speech.identity, mixtures, negatives
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class SplitPlanner:
    """Plans any sample of one split, on its own: the draws depend on the seed and the sample's key."""

    def __init__(self, split: Split, recipe: Recipe) -> None:
        self.split, self.recipe, self.mix = split, recipe, recipe.mix_of(split.name)
        self.num_positives = 0 if split.is_test_set else recipe.groups.positives
        self.num_negatives = 0 if split.is_test_set else recipe.groups.negatives
        self.segments = split.segments
        self._first_keys = [sample_key(clip, 0) for clip in self.segments]
        self._first_segments = [0, *accumulate(map(len, split.speakers))]
        tied = tied_speakers(split.speakers, split.ties)
        self._no_negatives = {own: sorted((own, *others)) for own, others in tied.items()}
        self._noises = split.noises or (_noises_of_pairs(split) if self.num_positives else [])
        self._has_extra_noises = max(values_of(self.mix.noises)) > 1

    def shards(self) -> list[list[Slot]]:
        """Every sample of the split, shuffled and cut into shards."""
        slots = [(segment, copy) for segment, clip in enumerate(self.segments) for copy in range(clip.copies)]
        slots.sort(key=lambda slot: digest(self.recipe.seed, "order", self._key(*slot)))
        size = self.recipe.shards.samples
        return [slots[start : start + size] for start in range(0, len(slots), size)]

    def plan(self, slots: Sequence[Slot]) -> list[PlannedSample]:
        return [self._plan_sample(*slot, self.num_positives, self.num_negatives) for slot in slots]

    def plan_targets(self, segments: Sequence[int]) -> list[PlannedSample]:
        """The first copy of each segment without its groupings: enough to render what others use as a negative."""
        return [self._plan_sample(segment, 0, 0, 0) for segment in segments]

    def _key(self, segment: int, copy: int) -> str:
        return sample_key(self.segments[segment], copy) if copy else self._first_keys[segment]

    def _plan_sample(self, segment: int, copy: int, num_positives: int, num_negatives: int) -> PlannedSample:
        speech, key, seed = self.segments[segment], self._key(segment, copy), self.recipe.seed
        # A generator for each part, so that a change to `groups` leaves the audio as it was.
        positives = [QuickDice(digest(seed, "positives", key))] * num_positives if num_positives else []
        return PlannedSample(
            key=key,
            split=self.split.name,
            speech=speech,
            copy=copy,
            target=self.mix.target,
            distortion=None if speech.pair else self._draw_mixture(speech, generator(seed, "mix", key), key),
            positives=tuple(self._draw_mixture(speech, rng, key, n) for n, rng in enumerate(positives)),
            negatives=self._draw_negatives(segment, Random(digest(seed, "negatives", key))) if num_negatives else (),
        )

    def _draw_mixture(self, speech: Clip, rng: Dice, *name: object) -> PlannedMixture:
        """Further noises and distortions have generators of their own, by `name`, and leave other draws alone."""
        mix, seed, rooms = self.mix, self.recipe.seed, self.split.rooms
        snr_db, level_dbfs = draw_value(mix.snr_db, rng), draw_value(mix.level_dbfs, rng)
        is_reverberant = rng.random() < mix.reverb_probability
        # A group first, so that a recording cut into many files is not heard more often than one that is not.
        group = int(rng.integers(len(self._noises)))
        noise = _draw_clip(self._noises[group], rng)
        offset, replaced = _draw_crop(noise, speech.num_samples, rng)
        rir = _draw_clip(rooms[int(rng.integers(len(rooms)))], rng) if is_reverberant else None
        extras: tuple[Noise, ...] = ()
        if self._has_extra_noises:
            extras, any_replaced = self._draw_extra_noises(speech, group, QuickDice(digest(seed, "noises", *name)))
            replaced |= any_replaced
        size = Size(speech.num_samples, speech.sample_rate)
        distortions = draw_distortions(mix.distortions, size, seed, "distortions", *name) if mix.distortions else ()
        return PlannedMixture(snr_db, level_dbfs, noise, offset, replaced, rir, mix.snr_over, extras, distortions)

    def _draw_extra_noises(self, speech: Clip, first: int, rng: QuickDice) -> tuple[tuple[Noise, ...], bool]:
        """Of as many different groups as the split has, and whether any crop was replaced."""
        count, num_others = draw_count(self.mix.noises, rng) - 1, len(self._noises) - 1
        others = [n + (n >= first) for n in rng.sample(range(num_others), min(count, num_others))]
        extras, any_replaced = [], False
        for group in islice(cycle([*others, first]), count):
            clip = _draw_clip(self._noises[group], rng)
            offset, replaced = _draw_crop(clip, speech.num_samples, rng)
            extras.append(Noise(clip, offset, draw_value(self.mix.extra_noise_db, rng)))
            any_replaced |= replaced
        return tuple(extras), any_replaced

    def _draw_negatives(self, segment: int, rng: Random) -> tuple[Negative, ...]:
        """As many different speakers, not tied to its own, as the split has: the first copy of a segment of each."""
        count, speakers, firsts = self.num_negatives, self.split.speakers, self._first_segments
        own = bisect_right(firsts, segment) - 1
        barred = self._no_negatives.get(own, (own,))
        others = rng.sample(range(len(speakers) - len(barred)), min(count, len(speakers) - len(barred)))
        for skipped in barred:
            others = [n + (n >= skipped) for n in others]
        picks = [(speaker, rng.randrange(len(speakers[speaker]))) for speaker in others]
        # A speaker who must come again gives the segments that follow.
        segments = (
            firsts[speaker] + (pick + turn // len(picks)) % len(speakers[speaker])
            for turn, (speaker, pick) in zip(range(count), cycle(picks))
        )
        return tuple(Negative(n, self.segments[n].group, self._first_keys[n]) for n in segments)


def _noises_of_pairs(split: Split) -> list[list[Clip]]:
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


def _draw_clip(clips: Sequence[Clip], rng: Dice) -> Clip:
    return clips[int(rng.integers(len(clips)))]


def _draw_crop(noise: Clip, num_samples: int, rng: Dice) -> tuple[int, bool]:
    """Where the noise starts, and whether the first place drawn was silent."""
    spare = noise.num_samples - num_samples
    if spare < 0:
        return int(rng.integers(loop_period(noise.num_samples, noise.sample_rate))), False
    offsets = rng.integers(spare + 1, size=CROP_TRIES)
    first = int(offsets[0])
    silent = sum(max(min(end, first + num_samples) - max(start, first), 0) for start, end in noise.silences)
    if 1 - silent / num_samples >= AUDIBLE_SHARE:
        return first, False
    starts, ends = np.array(noise.silences).T
    # The last resort starts where the sound does, so that even a lone bark in a long file is found.
    offsets = np.append(offsets, min(ends[0] if starts[0] == 0 else 0, spare))
    overlaps = np.minimum(ends, offsets[:, None] + num_samples) - np.maximum(starts, offsets[:, None])
    audible = 1 - overlaps.clip(min=0).sum(axis=1) / num_samples
    best = int(np.minimum(audible, AUDIBLE_SHARE).argmax())
    return int(offsets[best]), best > 0
