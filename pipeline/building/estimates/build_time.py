"""Roughly how long a build will take, from a little work that is timed here and from the encoders' sizes."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ....common.errors import UserError
from ....manifests.splits.splitting import Split
from ....recipes.encoders import BUILTIN_ENCODERS
from ....recipes.schema import Recipe
from ...samples.plan import SplitPlanner
from ...samples.planned import PlannedSample
from ..sources.clip_store import ClipStore
from ..writing.rendered import render_sample
from .forecast import Forecast
from .size import encoder_size

TIMED_SAMPLES = 32  # Of each split.
# Planning, writing and auditing a sample, as a multiple of rendering it.
BEYOND_RENDERING = 1.0
# A weight is a product and a sum for each frame: 50 frames a second in 4 bytes, or 25 in 2.
FLOPS_PER_WEIGHT_BYTE = 25
CPU_EFFICIENCY = 0.5  # An encoder's share of the speed of one large matrix product.
GPU_FLOPS = 400e12  # Assumed: 40% of an H100's peak in bfloat16.


@dataclass(frozen=True)
class BuildTime:
    """An order of magnitude. It leaves out fetching and loading the models, and sees no slow disk or network."""

    cpus: int
    scan_s: float  # What the plan itself took to scan and split.
    mixing_s: float  # With writing and auditing, on all the CPUs.
    embedding_on_cpus_s: float
    embedding_on_one_gpu_s: float

    @property
    def on_cpus_s(self) -> float:
        return self.scan_s + self.mixing_s + self.embedding_on_cpus_s

    @property
    def with_one_gpu_s(self) -> float:
        """The CPUs mix while the GPU embeds."""
        return self.scan_s + max(self.mixing_s, self.embedding_on_one_gpu_s)


def estimate_time(
    recipe: Recipe, splits: Sequence[Split], store: ClipStore, scan_s: float, cpus: int, reuse: Forecast | None = None
) -> BuildTime:
    chosen = recipe.embeddings.chosen
    shares = {name: encoder.share_that_runs for name, encoder in BUILTIN_ENCODERS.items()}
    weight_bytes = {
        kind: encoder_size(choice).weight_bytes * shares.get(choice.encoder, 1) for kind, choice in chosen.items()
    }
    rendering_s, embedded_s = 0.0, dict.fromkeys(chosen, 0.0)
    planners = [SplitPlanner(split, recipe) for split in splits]
    timed = [list(filter(_has_its_sources, _samples_to_time(planner))) for planner in planners]
    store.fill(clip for samples in timed for sample in samples for clip in sample.clips())
    for planner, samples in zip(planners, timed, strict=True):
        mixed_s = sum(clip.duration_s * clip.copies for clip in planner.segments)
        targets_s = sum(clip.duration_s for clip in planner.segments) if planner.num_negatives else 0
        if planner.embeds_enrolments:
            targets_s += (
                sum(min(clip.num_samples, planner.enrolment_samples) for clip in planner.segments) / recipe.sample_rate
            )
        rendering_s += mixed_s * _rendering_cost(samples, list(chosen))
        for kind in chosen:
            embedded_s[kind] += mixed_s * (1 + planner.num_positives) + targets_s if kind == "speaker" else mixed_s
    mixed_share = 1.0
    if reuse:
        embedded_s, mixed_share = reuse.embedded_seconds, reuse.mixed / (reuse.kept + reuse.changed + reuse.added)
    flops = sum(seconds * weight_bytes[kind] * FLOPS_PER_WEIGHT_BYTE for kind, seconds in embedded_s.items())
    on_cpus_s = flops / (cpus * CPU_EFFICIENCY * _flops_of_one_cpu()) if flops else 0.0
    return BuildTime(cpus, scan_s, rendering_s * (mixed_share + BEYOND_RENDERING) / cpus, on_cpus_s, flops / GPU_FLOPS)


def _samples_to_time(planner: SplitPlanner) -> list[PlannedSample]:
    count = len(planner.segments)
    return planner.plan([(segment, 0) for segment in range(0, count, count // TIMED_SAMPLES + 1)])


def _has_its_sources(sample: PlannedSample) -> bool:
    return all(clip.scanned.blob or clip.scanned.stored for clip in sample.clips())


def _rendering_cost(samples: Sequence[PlannedSample], kinds: Sequence[str]) -> float:
    """CPU seconds for each second of audio."""
    costs = []
    for sample in [*samples[:1], *samples]:  # The first imports libraries, and is not counted.
        started = time.thread_time()
        with suppress(UserError):  # It is for the build to refuse a sample.
            render_sample(sample, kinds)
        costs.append(time.thread_time() - started)
    return sum(costs[1:]) / sum(sample.speech.duration_s for sample in samples) if samples else 0.0


def _flops_of_one_cpu(size: int = 1024) -> float:
    from threadpoolctl import threadpool_limits

    matrix = np.ones((size, size), np.float32)
    with threadpool_limits(1):
        started = time.thread_time()
        for _ in range(4):
            matrix @ matrix
        return 4 * 2 * size**3 / (time.thread_time() - started)
