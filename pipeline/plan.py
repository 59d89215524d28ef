"""Makes every random draw of a build. It reads no audio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..manifests.clips import Clip
from ..manifests.splits import Split
from ..recipes.schema import Choices, Distribution, Recipe
from ..recipes.seeding import digest, generator
from .mixing import loop_period

CROP_TRIES = 16
# A crop with less sound than this counts as silent: nearly all of the "noisy" sample would be clean.
AUDIBLE_SHARE = 0.25

Slot = tuple[int, int]  # A segment's number within its split, and the copy.


@dataclass(frozen=True)
class Distortion:
    snr_db: float
    level_dbfs: float
    noise: Clip
    noise_offset: int
    replaced_crop: bool
    rir: Clip | None


@dataclass(frozen=True)
class Negative:
    segment: int  # Its number within the split.
    speaker: str
    key: str


@dataclass(frozen=True)
class PlannedSample:
    key: str
    split: str
    speech: Clip
    copy: int
    distortion: Distortion
    positives: tuple[Distortion, ...]
    negatives: tuple[Negative, ...]


def sample_key(speech: Clip, copy: int) -> str:
    return digest(speech.source, speech.path, speech.segment, copy)[:16]


class SplitPlanner:
    """Plans any sample of one split, on its own: the draws depend on the seed and the sample's key."""

    def __init__(self, split: Split, recipe: Recipe) -> None:
        self.split, self.recipe = split, recipe
        self.segments = [clip for clips in split.speakers for clip in clips]
        self._first_segments = [0, *accumulate(map(len, split.speakers))]
        self._speaker_numbers = {clips[0].group: number for number, clips in enumerate(split.speakers)}

    def shards(self) -> list[list[Slot]]:
        """Every sample of the split, shuffled and cut into shards."""
        slots = [(segment, copy) for segment in range(len(self.segments)) for copy in range(self.recipe.mix.copies)]
        slots.sort(key=lambda slot: digest(self.recipe.seed, "order", sample_key(self.segments[slot[0]], slot[1])))
        size = self.recipe.shards.samples
        return [slots[start : start + size] for start in range(0, len(slots), size)]

    def plan(self, slots: Sequence[Slot]) -> list[PlannedSample]:
        return [self._plan_sample(self.segments[segment], copy) for segment, copy in slots]

    def _plan_sample(self, speech: Clip, copy: int) -> PlannedSample:
        key, seed = sample_key(speech, copy), self.recipe.seed
        # A generator for each part, so that a change to `groups` leaves the audio as it was.
        positives = (generator(seed, "positive", key, number) for number in range(self.recipe.groups.positives))
        return PlannedSample(
            key=key,
            split=self.split.name,
            speech=speech,
            copy=copy,
            distortion=self._draw_distortion(speech, generator(seed, "mix", key)),
            positives=tuple(self._draw_distortion(speech, rng) for rng in positives),
            negatives=self._draw_negatives(speech, generator(seed, "negatives", key)),
        )

    def _draw_distortion(self, speech: Clip, rng: np.random.Generator) -> Distortion:
        mix = self.recipe.mix
        snr_db, level_dbfs = _draw_value(mix.snr_db, rng), _draw_value(mix.level_dbfs, rng)
        is_reverberant = rng.random() < mix.reverb_probability
        noise = _draw_clip(self.split.noises, rng)
        offset, replaced = _draw_crop(noise, speech.num_samples, rng)
        rir = _draw_clip(self.split.rooms, rng) if is_reverberant else None
        return Distortion(snr_db, level_dbfs, noise, offset, replaced, rir)

    def _draw_negatives(self, speech: Clip, rng: np.random.Generator) -> tuple[Negative, ...]:
        """As many different speakers as the split has, each through the first copy of one of their segments."""
        count, num_others = self.recipe.groups.negatives, len(self.split.speakers) - 1
        if not count:
            return ()
        others = rng.choice(num_others, min(count, num_others), replace=False)
        others += others >= self._speaker_numbers[speech.group]
        per_speaker = math.ceil(count / len(others))
        picks = []
        for speaker in others:
            available = len(self.split.speakers[speaker])
            own = rng.choice(available, min(per_speaker, available), replace=False)
            picks.append(self._first_segments[speaker] + np.resize(own, per_speaker))
        segments = np.stack(picks, axis=1).ravel()[:count].tolist()
        return tuple(Negative(n, self.segments[n].group, sample_key(self.segments[n], 0)) for n in segments)


def _draw_value(distribution: Distribution, rng: np.random.Generator) -> float:
    unit = rng.random()
    if isinstance(distribution, Choices):
        return distribution.choices[int(unit * len(distribution.choices))]
    low, high = distribution
    return round(low + unit * (high - low), 2)


def _draw_clip(groups: Sequence[Sequence[Clip]], rng: np.random.Generator) -> Clip:
    """A group first, so that a recording cut into many files is not heard more often than one that is not."""
    clips = groups[int(rng.integers(len(groups)))]
    return clips[int(rng.integers(len(clips)))]


def _draw_crop(noise: Clip, num_samples: int, rng: np.random.Generator) -> tuple[int, bool]:
    """Where the noise starts, and whether the first place drawn was silent."""
    spare = noise.num_samples - num_samples
    if spare < 0:
        return int(rng.integers(loop_period(noise.num_samples, noise.sample_rate))), False
    offsets = rng.integers(spare + 1, size=CROP_TRIES)
    if not noise.silences:
        return int(offsets[0]), False
    starts, ends = np.array(noise.silences).T
    # The last resort starts where the sound does, so that even a lone bark in a long file is found.
    offsets = np.append(offsets, min(ends[0] if starts[0] == 0 else 0, spare))
    overlaps = np.minimum(ends, offsets[:, None] + num_samples) - np.maximum(starts, offsets[:, None])
    audible = 1 - overlaps.clip(min=0).sum(axis=1) / num_samples
    best = int(np.minimum(audible, AUDIBLE_SHARE).argmax())
    return int(offsets[best]), best > 0
