"""A sample as it is planned: every draw that rendering needs, as plain values that can be sent to a worker."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...manifests.clips import Clip
from ...recipes.schema import MixtureKind, SnrOver, Target
from .distorting import Drawn
from .enrolments import Enrolment
from .talkers import Talker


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
