"""What each shard of a split is to hold. A build carries these plans out, and `plan --reuse` counts their cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from ....common.code_hashes import code_hash, mixing_version
from ....common.seeding import digest
from ....recipes.distortions import DISTORTIONS
from ...samples.distorting import OutsideDistortion
from ...samples.plan import SplitPlanner
from ...samples.planned import PlannedSample, enrolment_of
from .negatives import NegativeFiles
from .reuse import EarlierDataset, EarlierSample

DIGITS = 16


class KeyedPlan(NamedTuple):
    """Two samples with one content key have the same audio and the same JSON, but for their negatives."""

    plan: PlannedSample
    content_key: str
    earlier: EarlierSample | None = None  # What the reused dataset has under the sample's key.

    @property
    def reuse_key(self) -> str | None:
        """None with a user's distortion, which may read files or use libraries that no content key covers."""
        mixtures = (mixture for mixture in (self.plan.mixture, *self.plan.positives) if mixture)
        is_outside = any(
            isinstance(distortion, OutsideDistortion) for mixture in mixtures for distortion in mixture.distortions
        )
        return None if is_outside else self.content_key

    @property
    def is_restorable(self) -> bool:
        """Whether the earlier dataset's shards spare mixing it. They hold its positives only as embeddings."""
        old = self.earlier
        return bool(old and old.has_same_audio and ("speaker" in old.kinds or not self.plan.positives))

    @property
    def negatives_hash(self) -> str:
        return digest([(negative.speaker, negative.key) for negative in self.plan.negatives])[:DIGITS]


@dataclass(frozen=True)
class ShardPlan:
    samples: list[KeyedPlan]
    negatives: list[int]  # The references, sample after sample.
    targets: dict[int, KeyedPlan]  # The next file of them, by reference. Empty if earlier files hold them all.


class ShardPlans:
    def __init__(self, planner: SplitPlanner, earlier: EarlierDataset | None) -> None:
        self.planner, self.slots, self._earlier = planner, planner.shards(), earlier
        self._has_references = planner.num_negatives or planner.embeds_enrolments
        self.earlier_negatives = earlier.negative_files(planner.split.name) if earlier and self._has_references else []
        segments = range(len(planner.segments))
        # A fresh mixture may draw any segment's enrolment.
        self.kept_enrolments = (
            [*map(enrolment_of, segments)] if planner.embeds_enrolments and planner.recipe.shards.remixable else []
        )
        self.negative_files = NegativeFiles(chain(segments if planner.num_negatives else (), self.kept_enrolments))
        self.target_keys: dict[int, str] = {}  # By segment, of the shards so far.
        # A user's distortion has no version, and can be edited between two builds.
        kinds = planner.mix.distortions.chosen if planner.mix.distortions else ()
        outside = [code_hash(DISTORTIONS.find(kind)) for kind in kinds if kind not in DISTORTIONS.ours]
        self._version = digest(mixing_version(), outside)[:DIGITS]

    @property
    def num_samples(self) -> int:
        return sum(map(len, self.slots))

    def __iter__(self) -> Iterator[ShardPlan]:
        for slots in self.slots:
            samples = self.planner.plan(slots)
            negatives = [reference for sample in samples for reference in self.references(sample)]
            kept = [enrolment_of(segment) for segment, _ in slots] if self.kept_enrolments else []
            segments = self.negative_files.assign([*negatives, *kept])
            targets = dict(zip(segments, map(self._with_key, self.planner.plan_targets(segments)), strict=True))
            self.target_keys |= {segment: target.content_key for segment, target in targets.items()}
            yield ShardPlan(list(map(self._with_key, samples)), negatives, targets)

    def references(self, plan: PlannedSample) -> list[int]:
        """Without a speaker encoder, an enrolment is only audio."""
        return plan.references if self._has_references else []

    def _with_key(self, plan: PlannedSample) -> KeyedPlan:
        sample = KeyedPlan(plan, self._version + plan.checksum())
        if self._earlier is None:
            return sample
        return sample._replace(earlier=self._earlier.sample(sample.plan.key, sample.reuse_key))
