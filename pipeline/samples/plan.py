"""Makes every random draw of a build. It reads no audio."""

from collections.abc import Callable, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Protocol, Self

from ...common.seeding import digest, uniform_draw
from ...manifests.clips import Clip, sample_key
from ...manifests.speeds import draw_speed, length_at
from ...manifests.splits.splitting import Split
from ...recipes.embeddings import Embeddings
from ...recipes.fields import values_of
from ...recipes.members import STEMS
from ...recipes.schema import Groups, MixKeys, MixtureKind, Shards
from .distorting import Drawn, Size, draw_distortions
from .draws import QuickRng, draw_count, draw_value
from .enrolments import Enrolment, EnrolmentPicker
from .noises import draw_crop, noises_of_pairs
from .other_voices import OtherVoices
from .picker import SEED_BITS, ClipPicker
from .planned import Negative, Noise, PlannedMixture, PlannedSample, enrolment_of
from .room_picker import RoomPicker

Slot = tuple[int, int]  # A segment's number within its split, and the copy.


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

    def __init__(self, split: Split, recipe: PlanningKeys, is_usable_rir: Callable[[Clip], bool] | None = None) -> None:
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
        self._first_keys = [sample_key(clip, 0) for clip in self.segments] if self.num_negatives else []
        self._rooms = RoomPicker(split.rooms, is_usable_rir)
        self._voices = OtherVoices(split, self.mix, self._rooms, has_negatives=bool(self.num_negatives))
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
            self._plan_enrolment(enrolment_of(number)) if number < 0 else self.plan_sample(number, 0, 0, 0, alone=True)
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
        alone: bool = False,
    ) -> PlannedSample:
        """`speech`, such as a crop, takes the segment's place, and `num_samples` that of its length at its speed.

        `alone`, it has no talker, enrolment or stems.
        """
        speech, key = speech or self.segments[segment], self._key(segment, copy, speech)
        speed = 1.0 if speech.pair else self.speed_of(key)
        kind: MixtureKind = "noisy" if speech.pair else self._kind_of(key)
        size = Size(num_samples or length_at(speech.num_samples, speed), speech.sample_rate)
        if kind == "noise_only":
            num_positives = num_negatives = 0
        # The positives come last and the negatives take one seed, so a change to `groups` leaves the audio as it was.
        rng = QuickRng(digest(self.seed, "mix", key))
        negatives_seed, under = rng.getrandbits(SEED_BITS), None if speech.pair else segment
        plan = PlannedSample(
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
        if self.mix.talker_probability and not alone:
            plan = self._voices.with_talker(plan, segment, QuickRng(digest(self.seed, "talker", key)))
        if self._further_audio and not alone:
            plan = replace(plan, enrolment=self.draw_enrolment(segment, key), further_audio=self._further_audio)
        return plan

    def draw_enrolment(self, segment: int, key: str) -> Enrolment | None:
        if not self.enrolment_samples:
            return None
        speaker = self._voices.speaker_of(segment)
        if (picker := self._enrolments.get(speaker)) is None:
            picker = self._enrolments[speaker] = EnrolmentPicker(self.split.speakers[speaker], self.enrolment_samples)
        first = self._voices.first_segments[speaker]
        seed = int(digest(self.seed, "enrolment", key)[: SEED_BITS // 4], 16)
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
        rir = self._rooms.draw(room_seed) if is_reverberant and kind == "noisy" else None
        noise = self._noises.clip(noise_seed)
        offset, replaced = draw_crop(noise, size.num_samples, place)
        extras: tuple[Noise, ...] = ()
        babble: tuple[Noise, ...] = ()
        if mix.babble_probability and kind == "noisy" and segment is not None:
            babble = self._voices.draw_babble(segment, size.num_samples, QuickRng(digest(seed, "babble", *name)))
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

    def _draw_extra_noises(self, size: Size, seed: int, rng: QuickRng) -> tuple[tuple[Noise, ...], bool]:
        """Those that follow the first in the seed's order, and whether any crop was replaced."""
        extras, any_replaced = [], False
        for clip in self._noises.clips(seed, draw_count(self.mix.noises, rng))[1:]:
            offset, replaced = draw_crop(clip, size.num_samples, rng.random())
            extras.append(Noise(clip, offset, draw_value(self.mix.extra_noise_db, rng)))
            any_replaced |= replaced
        return tuple(extras), any_replaced

    def _draw_negatives(self, segment: int, seed: int) -> tuple[Negative, ...]:
        """As many different speakers, not tied to its own, as the split has: the first copy of a segment of each."""
        firsts, barred = self._voices.first_segments, self._voices.barred(segment)
        if not self.mix.noise_only_probability:
            drawn = self._voices.picker.draw(seed, self.num_negatives, barred)
        elif not (drawn := self._voices.picker.draw_allowed(seed, self.num_negatives, barred, self._has_speech)):
            raise self._voices.too_few(segment, "with a target to be its negative", "lower mix.noise_only_probability")
        segments = [firsts[speaker] + number for speaker, number in drawn]
        return tuple([Negative(n, self.segments[n].group, self._first_keys[n]) for n in segments])

    def _has_speech(self, speaker: int, number: int) -> bool:
        segment = self._voices.first_segments[speaker] + number
        return self._kind_of(self._first_keys[segment]) != "noise_only" or self.segments[segment].pair is not None
