"""Makes every random draw of a build. It reads no audio."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Protocol, Self

import numpy as np

from ...common.errors import UserError
from ...common.seeding import digest, uniform_draw
from ...manifests.clips import Clip, sample_key
from ...manifests.speeds import draw_speed, length_at
from ...manifests.splits.splitting import Split
from ...manifests.splits.tying import tied_speakers
from ...recipes.corpora.simulated.shoebox import is_for_talkers
from ...recipes.embeddings import Embeddings
from ...recipes.fields import values_of
from ...recipes.members import STEMS
from ...recipes.schema import Groups, MixKeys, MixtureKind, Shards, SnrOver, Target
from .distorting import Drawn, Size, draw_distortions
from .draws import QuickRng, draw_count, draw_value
from .enrolments import Enrolment, EnrolmentPicker
from .mixing import loop_period
from .picker import SEED_BITS, ClipPicker
from .talkers import Talker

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
    babble: tuple[Noise, ...] = ()  # Other speakers' segments, which take the place of the noises.
    kind: MixtureKind = "noisy"
    talker: Talker | None = None

    @property
    def noises(self) -> tuple[Noise, ...]:
        """Those that are in the mixture."""
        if self.babble or self.kind == "clean":
            return ()
        return Noise(self.noise, self.noise_offset, 0.0), *self.extra_noises

    @property
    def identity(self) -> tuple[object, ...]:
        if self.kind == "clean":
            return self.kind, self.level_dbfs
        added = [(clip.identity, offset, gain_db) for clip, offset, gain_db in self.babble or self.noises]
        levels = self.snr_db, self.snr_over, self.level_dbfs
        rir, talker = self.rir and self.rir.identity, self.talker and self.talker.identity
        return self.kind, levels, bool(self.babble), added, rir, self.distortions, talker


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
    speed: float
    num_samples: int  # At that speed.
    mixture: PlannedMixture | None  # None for a provided pair.
    positives: tuple[PlannedMixture, ...] = ()
    negatives: tuple[Negative, ...] = ()
    enrolment: Enrolment | None = None  # Its speaker may have no other speech to make one of.
    further_audio: tuple[str, ...] = ()  # The members beside its input and target.
    is_enrolment: bool = False  # It is no sample, and stands for the enrolment that its speech gives.

    @property
    def duration_s(self) -> float:
        return self.num_samples / self.speech.sample_rate

    def clips(self, *mixtures: PlannedMixture | None) -> Iterator[Clip]:
        """Its speech, and what `mixtures` add to that, or else all that it is made of."""
        yield self.speech
        if self.enrolment and not mixtures:
            yield self.enrolment.clip
        for mixture in filter(None, mixtures or (self.mixture, *self.positives)):
            yield from (noise.clip for noise in mixture.babble or mixture.noises)
            yield from filter(
                None, [mixture.rir, *((mixture.talker.clip, mixture.talker.rir) if mixture.talker else ())]
            )

    @property
    def references(self) -> list[int]:
        """The clean audio whose embeddings it shares with other samples: its negatives, and then its enrolment."""
        enrolled = [enrolment_of(self.enrolment.segment)] if self.enrolment else []
        return [*(negative.segment for negative in self.negatives), *enrolled]

    def checksum(self) -> str:
        """Of all that shapes the sample, its files' contents included, but for its negatives, which have their own."""
        mixtures = [mixture.identity for mixture in (self.mixture, *self.positives) if mixture]
        facts = self.key, self.split, self.target, self.speech.identity, self.speed, self.num_samples, mixtures
        enrolment = self.enrolment and (self.enrolment.clip.identity, self.enrolment.num_samples)
        return hashlib.sha256(repr((facts, enrolment, self.further_audio)).encode()).hexdigest()[:16]


def enrolment_of(segment: int) -> int:
    """As a reference. That to the segment's target is the segment's own number."""
    return ~segment


class PlanningKeys(Protocol):
    """What a planner takes of a `Recipe`."""

    @property
    def seed(self) -> int: ...
    @property
    def groups(self) -> Groups: ...
    @property
    def shards(self) -> Shards: ...
    @property
    def embeddings(self) -> Embeddings: ...
    def mix_of(self, split: str) -> MixKeys: ...


class SplitPlanner:
    """Plans any sample of one split, on its own: the draws depend on the seed and the sample's key.

    No draw's outcome shifts another draw, so a noise, room or speaker changes only the samples that gain or lose it.
    """

    def __init__(self, split: Split, recipe: PlanningKeys) -> None:
        self.split, self.recipe, self.mix = split, recipe, recipe.mix_of(split.name)
        self.seed: object = recipe.seed
        self.num_positives = 0 if split.is_test_set else recipe.groups.positives
        self.num_negatives = 0 if split.is_test_set else recipe.groups.negatives
        self.segments = split.segments
        self.enrolment_samples = 0
        self._further_audio: tuple[str, ...] = STEMS * (recipe.shards.stems and not split.is_test_set)
        if recipe.groups.enrolment_seconds and not split.is_test_set:
            self.enrolment_samples = round(recipe.groups.enrolment_seconds * self.segments[0].sample_rate)
            self._further_audio += ("enrolment",)
        self._enrolments: dict[int, EnrolmentPicker] = {}  # By speaker, made when first drawn.
        # Only other voices need a look through all the speech, which takes a while where it is a dataset's table.
        has_others = self.num_negatives or self.mix.babble_probability or self.mix.talker_probability
        others = split.speakers if has_others else []
        self._first_keys = [sample_key(clip, 0) for clip in self.segments] if self.num_negatives else []
        self._first_segments = [0, *accumulate(map(len, split.speakers))]
        tied = tied_speakers(others, split.ties)
        self._alike = {speaker: {speaker, *alike} for speaker, alike in tied.items()}
        self._speakers, self._rooms = ClipPicker(others), ClipPicker(split.rooms)
        rooms = split.rooms if self.mix.talker_probability else []
        self._room_numbers = {clip.group: number for number, clips in enumerate(rooms) for clip in clips}
        noises = split.noises or (noises_of_pairs(split) if self.num_positives else [])
        self._noises = ClipPicker(noises, lambda clip: repr(clip.pair.noise_groups) if clip.pair else clip.group)
        self._has_extra_noises = max(values_of(self.mix.noises)) > 1

    @property
    def embeds_enrolments(self) -> bool:
        return bool(self.enrolment_samples and self.recipe.embeddings.speaker)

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

    def plan_targets(self, references: Sequence[int]) -> list[PlannedSample]:
        """Enough to render each. A negative is the target of a first copy, as that would be without a talker."""
        return [
            self._plan_enrolment(enrolment_of(number)) if number < 0 else self._plan_alone(number, 0, 0, 0)
            for number in references
        ]

    def _plan_enrolment(self, segment: int) -> PlannedSample:
        key, clip = f"{self._key(segment, 0)}-enrolment", self.segments[segment]
        length = min(clip.num_samples, self.enrolment_samples)
        return PlannedSample(key, self.split.name, clip, 0, "direct", 1.0, length, None, is_enrolment=True)

    def _key(self, segment: int, copy: int, speech: Clip | None = None) -> str:
        if self._first_keys and not copy:
            return self._first_keys[segment]
        return sample_key(speech or self.segments[segment], copy)

    def speed_of(self, key: str) -> float:
        """Of a sample that is mixed, and not a provided pair."""
        return draw_speed(key, self.mix, self.seed)

    def plan_sample(
        self,
        segment: int,
        copy: int,
        num_positives: int,
        num_negatives: int,
        *,
        speech: Clip | None = None,
        num_samples: int | None = None,
    ) -> PlannedSample:
        """`speech`, such as a crop, takes the segment's place, and `num_samples` that of its length at its speed."""
        plan = self._plan_alone(segment, copy, num_positives, num_negatives, speech, num_samples)
        if self.mix.talker_probability:
            plan = self._with_talker(plan, segment)
        if self._further_audio:
            plan = replace(plan, enrolment=self.draw_enrolment(segment, plan.key), further_audio=self._further_audio)
        return plan

    def _plan_alone(
        self,
        segment: int,
        copy: int,
        num_positives: int,
        num_negatives: int,
        speech: Clip | None = None,
        num_samples: int | None = None,
    ) -> PlannedSample:
        speech, key = speech or self.segments[segment], self._key(segment, copy, speech)
        speed = 1.0 if speech.pair else self.speed_of(key)
        kind: MixtureKind = "noisy" if speech.pair else self._kind_of(key)
        size = Size(num_samples or length_at(speech.num_samples, speed), speech.sample_rate)
        if kind == "noise_only":
            num_positives = num_negatives = 0
        # The positives come last and the negatives take one seed, so a change to `groups` leaves the audio as it was.
        rng = QuickRng(digest(self.seed, "mix", key))
        negatives_seed, under = rng.getrandbits(SEED_BITS), None if speech.pair else segment
        return PlannedSample(
            key=key,
            split=self.split.name,
            speech=speech,
            copy=copy,
            target=self.mix.target,
            speed=speed,
            num_samples=size.num_samples,
            mixture=None if speech.pair else self._draw_mixture(kind, size, under, rng, key),
            positives=tuple([self._draw_mixture("noisy", size, under, rng, key, n) for n in range(num_positives)]),
            negatives=self._draw_negatives(segment, negatives_seed) if num_negatives else (),
        )

    def _with_talker(self, plan: PlannedSample, segment: int) -> PlannedSample:
        mix, mixture, rng = self.mix, plan.mixture, QuickRng(digest(self.seed, "talker", plan.key))
        if mixture is None or mixture.kind != "noisy" or rng.random() >= mix.talker_probability:
            return plan
        if not (clips := self._draw_others(segment, 1, rng)):
            raise self._no_others(segment, "to be its competing talker", "set mix.talker_probability to 0")
        length = min(round(draw_value(mix.talker_share, rng) * plan.num_samples), clips[0].num_samples)
        start, level_db = rng.integers(plan.num_samples - length + 1), draw_value(mix.talker_db, rng)
        talker, room_seed = (
            Talker(clips[0], rng.random(), start, length, level_db, mixture.rir),
            rng.getrandbits(SEED_BITS),
        )
        if rng.random() < mix.absent_probability:  # The talker takes the speaker's place.
            return replace(plan, mixture=mixture._replace(kind="absent", talker=talker), positives=(), negatives=())
        if mixture.rir:
            talker = talker._replace(rir=self._other_position(mixture.rir, room_seed))
        return replace(plan, mixture=mixture._replace(talker=talker))

    def _other_position(self, rir: Clip, seed: int) -> Clip:
        """In the same room, if that has one."""
        others = self._rooms.in_order(self._room_numbers[rir.group], seed)
        place = rir.sha256, rir.channel
        return next((clip for clip in others if clip.group == rir.group and (clip.sha256, clip.channel) != place), rir)

    def draw_enrolment(self, segment: int, key: str) -> Enrolment | None:
        if not self.enrolment_samples:
            return None
        speaker = self._speaker_of(segment)
        if (picker := self._enrolments.get(speaker)) is None:
            picker = self._enrolments[speaker] = EnrolmentPicker(self.split.speakers[speaker], self.enrolment_samples)
        first, seed = self._first_segments[speaker], int(digest(self.seed, "enrolment", key)[: SEED_BITS // 4], 16)
        if (number := picker.draw(segment - first, seed)) is None:
            return None
        clip = self.segments[first + number]
        return Enrolment(first + number, clip, min(clip.num_samples, self.enrolment_samples))

    def _kind_of(self, key: str) -> MixtureKind:
        """From the two ends of one draw, so that a change to either share leaves the other's samples."""
        clean, noise_only = self.mix.clean_probability, self.mix.noise_only_probability
        if not (clean or noise_only):
            return "noisy"
        drawn = uniform_draw(self.seed, "mixture", key)
        return "clean" if drawn < clean else "noise_only" if drawn >= 1 - noise_only else "noisy"

    def _draw_mixture(
        self, kind: MixtureKind, size: Size, segment: int | None, rng: QuickRng, *name: object
    ) -> PlannedMixture:
        """It takes as much from `rng` whatever comes up. All that is off by default has its own generator, by `name`.

        `segment` is the one that babble would lie under, or None if there is to be none.
        """
        mix, seed = self.mix, self.seed
        snr_db, level_dbfs = draw_value(mix.snr_db, rng), draw_value(mix.level_dbfs, rng)
        is_reverberant, place = rng.random() < mix.reverb_probability, rng.random()
        noise_seed, room_seed = rng.getrandbits(SEED_BITS), rng.getrandbits(SEED_BITS)
        rir = self._draw_room(room_seed) if is_reverberant and kind == "noisy" else None
        noise = self._noises.clip(noise_seed)
        offset, replaced = _draw_crop(noise, size.num_samples, place)
        extras: tuple[Noise, ...] = ()
        babble: tuple[Noise, ...] = ()
        if mix.babble_probability and kind == "noisy" and segment is not None:
            babble = self._draw_babble(segment, size, QuickRng(digest(seed, "babble", *name)))
        if babble or kind == "clean":
            replaced = False
        elif self._has_extra_noises:
            noises_rng = QuickRng(digest(seed, "noises", *name))
            extras, any_replaced = self._draw_extra_noises(size, noise_seed, noises_rng)
            replaced |= any_replaced
        distortions: tuple[Drawn, ...] = ()
        if mix.distortions and kind != "clean":
            distortions = draw_distortions(mix.distortions, size, seed, "distortions", *name)
        return PlannedMixture(
            snr_db, level_dbfs, noise, offset, replaced, rir, mix.snr_over, extras, distortions, babble, kind
        )

    def _draw_room(self, seed: int) -> Clip:
        """As if the positions that are simulated for talkers were not there."""
        if not is_for_talkers((rir := self._rooms.clip(seed)).path):
            return rir
        rooms = self.split.rooms
        drawn = self._rooms.draw_allowed(seed, 1, (), lambda room, n: not is_for_talkers(rooms[room][n].path))
        return next((rooms[room][n] for room, n in drawn), rir)

    def _draw_extra_noises(self, size: Size, seed: int, rng: QuickRng) -> tuple[tuple[Noise, ...], bool]:
        """Those that follow the first in the seed's order, and whether any crop was replaced."""
        extras, any_replaced = [], False
        for clip in self._noises.clips(seed, draw_count(self.mix.noises, rng))[1:]:
            offset, replaced = _draw_crop(clip, size.num_samples, rng.random())
            extras.append(Noise(clip, offset, draw_value(self.mix.extra_noise_db, rng)))
            any_replaced |= replaced
        return tuple(extras), any_replaced

    def _draw_babble(self, segment: int, size: Size, rng: QuickRng) -> tuple[Noise, ...]:
        if rng.random() >= self.mix.babble_probability:
            return ()
        if not (talkers := self._draw_others(segment, draw_count(self.mix.babble_talkers, rng), rng)):
            raise self._no_others(segment, "to make babble of", "set mix.babble_probability to 0")
        return tuple([Noise(clip, _draw_crop(clip, size.num_samples, rng.random())[0], 0.0) for clip in talkers])

    def _draw_others(self, segment: int, count: int, rng: QuickRng) -> list[Clip]:
        """Segments of speakers who are not tied to its own."""
        speakers = self.split.speakers
        drawn = self._speakers.draw_allowed(
            rng.getrandbits(SEED_BITS), count, self._barred(segment), lambda speaker, n: not speakers[speaker][n].pair
        )
        return [speakers[speaker][number] for speaker, number in drawn]

    def _draw_negatives(self, segment: int, seed: int) -> tuple[Negative, ...]:
        """As many different speakers, not tied to its own, as the split has: the first copy of a segment of each."""
        firsts, barred = self._first_segments, self._barred(segment)
        if not self.mix.noise_only_probability:
            drawn = self._speakers.draw(seed, self.num_negatives, barred)
        elif not (drawn := self._speakers.draw_allowed(seed, self.num_negatives, barred, self._has_speech)):
            raise self._no_others(segment, "with a target to be its negative", "lower mix.noise_only_probability")
        segments = [firsts[speaker] + number for speaker, number in drawn]
        return tuple([Negative(n, self.segments[n].group, self._first_keys[n]) for n in segments])

    def _has_speech(self, speaker: int, number: int) -> bool:
        segment = self._first_segments[speaker] + number
        return self._kind_of(self._first_keys[segment]) != "noise_only" or self.segments[segment].pair is not None

    def _barred(self, segment: int) -> Collection[int]:
        """Its speaker, and those who are tied to that one."""
        speaker = self._speaker_of(segment)
        return self._alike.get(speaker, (speaker,))

    def _speaker_of(self, segment: int) -> int:
        return bisect_right(self._first_segments, segment) - 1

    def _no_others(self, segment: int, purpose: str, fix: str) -> UserError:
        return UserError(
            f"Beside {self.segments[segment].group} and any voices tied to it, the split {self.split.name} has no "
            f"speaker {purpose}. Give it more speakers, widen any `where`, or {fix}."
        )


def noises_of_pairs(split: Split) -> list[list[Clip]]:
    """Where a recipe has no noise source, positives borrow what the pairs add to their clean speech."""
    groups = defaultdict(list)
    for clip in split.segments:
        if clip.pair and clip.lends_noise:
            groups[clip.pair.noise_groups].append(clip)
    if not groups:
        raise UserError(
            f"No pair of the split {split.name} has any noise to make positives or fresh mixtures with. "
            "A pair lends its noise only if its clean side subtracts from its noisy side, at some gain and delay. "
            "Add a noise source, or set groups.positives to 0 and leave shards.remixable off."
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
    offsets = np.array([first, *QuickRng(place).integers(spare + 1, size=CROP_TRIES - 1), last])
    overlaps = np.minimum(ends, offsets[:, None] + num_samples) - np.maximum(starts, offsets[:, None])
    audible = 1 - overlaps.clip(min=0).sum(axis=1) / num_samples
    best = int(np.minimum(audible, AUDIBLE_SHARE).argmax())
    return int(offsets[best]), best > 0
