"""What a build with `--reuse` would keep and compute: the build's own steps, up to where an encoder would run."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ....manifests.splits.splitting import Split
from ....recipes.schema import Recipe
from ...dataset.storage.shards import encode_sample
from ...encoders.embeddings import AudioToEmbed, EmbeddingKey
from ...executor.ray_executor import Executor, chunks, get, run_ahead
from ...samples.plan import SplitPlanner
from ...samples.planned import PlannedSample
from ..planning.negatives import KnownNegatives
from ..planning.reuse import EarlierDataset
from ..planning.shard_plans import KeyedPlan, ShardPlan, ShardPlans
from ..writing.rendered import prepare_samples, prepare_targets
from ..writing.tasks import load_known_negatives, task

TARGETS_PER_TASK = 64
Seconds = dict[EmbeddingKey, float]  # Of the audio of embeddings that are to be computed.


@dataclass
class Forecast:
    """A sample is kept if its key and all its bytes stay, and changed if only its key does."""

    kept: int = 0
    changed: int = 0
    added: int = 0
    removed: int = 0
    mixed: int = 0  # Samples whose audio the build would make, and not copy.
    computed_embeddings: Counter[str] = field(default_factory=Counter)  # By kind.
    embedded_seconds: dict[str, float] = field(default_factory=dict)  # Of their audio.
    unchecked_encoders: str | None = None  # Why they could not be loaded, and were judged by the recipe's keys.

    def count(self, jobs: Seconds) -> None:
        for job, seconds in jobs.items():
            self.computed_embeddings[job.kind] += 1
            self.embedded_seconds[job.kind] = self.embedded_seconds.get(job.kind, 0.0) + seconds


def forecast_reuse(recipe: Recipe, splits: Sequence[Split], earlier: EarlierDataset, executor: Executor) -> Forecast:
    forecast, kinds = Forecast(), list(recipe.embeddings.chosen)
    for split in splits:
        trials = _Trials(ShardPlans(SplitPlanner(split, recipe), earlier), kinds, earlier, forecast)
        bar = executor.progress.add_task(f"Comparing {split.name}", total=trials.plans.num_samples)
        results = run_ahead(map(trials.submit, trials.plans), 4 * executor.cpus)
        for slots, (kept, jobs) in zip(trials.plans.slots, results, strict=True):
            forecast.kept += kept
            forecast.count(jobs)
            executor.progress.advance(bar, len(slots))
        forecast.changed += trials.plans.num_samples
    forecast.changed -= forecast.kept + forecast.added
    forecast.removed = earlier.num_samples - forecast.kept - forecast.changed
    return forecast


class _Trials:
    """Of one split's shards, in order. Only samples whose content keys do not settle the matter go to the workers."""

    def __init__(self, plans: ShardPlans, kinds: Sequence[str], earlier: EarlierDataset, forecast: Forecast) -> None:
        self.plans, self.kinds, self.earlier, self.forecast = plans, kinds, earlier, forecast
        files = plans.earlier_negatives
        self.shared_known = load_known_negatives.remote(files) if files else None
        self.known: KnownNegatives | None = get(self.shared_known) if files else None
        self.vectors: dict[int, np.ndarray] = {}  # Those that would be copied, by segment.
        self.as_planned: set[int] = set()  # Those of them whose content key is unchanged.

    def submit(self, shard: ShardPlan) -> Any:
        self._find_negatives(shard.targets)
        doubtful = []
        for sample in shard.samples:
            old, segments = sample.earlier, self.plans.references(sample.plan)
            is_whole, has_vectors = bool(old and old.is_whole), all(segment in self.vectors for segment in segments)
            self.forecast.added += old is None
            self.forecast.mixed += not sample.is_restorable
            if old and is_whole and not (has_vectors and old.negatives_hash == sample.negatives_hash):
                continue
            if is_whole and self.earlier.is_stored_alike and self.as_planned.issuperset(segments):
                self.forecast.kept += 1
            elif old or self.kinds:
                negatives = [self.vectors[segment] for segment in segments] if has_vectors else None
                doubtful.append((sample, negatives))
        return _try_samples.remote(doubtful, self.kinds)

    def _find_negatives(self, targets: dict[int, KeyedPlan]) -> None:
        doubtful = {}
        for segment, target in targets.items():
            if self.known and (earlier := self.known.find(target.reuse_key)):
                self.vectors[segment] = earlier.vector
                self.as_planned.add(segment)
            else:
                doubtful[segment] = target
        trying = partial(_try_targets.remote, known=self.shared_known)
        results = [get(reference) for reference in [*map(trying, chunks(list(doubtful.values()), TARGETS_PER_TASK))]]
        vectors = zip(doubtful, chain.from_iterable(vectors_of_chunk for vectors_of_chunk, _ in results), strict=True)
        self.vectors |= {segment: vector for segment, vector in vectors if vector is not None}
        self.forecast.count({job: seconds for _, jobs in results for job, seconds in jobs.items()})


@task
def _try_targets(targets: Sequence[KeyedPlan], known: KnownNegatives | None) -> tuple[list[Any], Seconds]:
    """The vector of each, or None if it is to be computed."""
    wants, copied, jobs = prepare_targets(targets, known)
    return list(map(copied.get, wants.values())), _seconds(jobs, targets[0].plan)


@task
def _try_samples(
    samples: Sequence[tuple[KeyedPlan, list[np.ndarray] | None]], kinds: Sequence[str]
) -> tuple[int, Seconds]:
    """How many would have their old bytes. Each comes with its negatives, unless one is still to be computed."""
    kept, seconds = 0, Seconds()
    prepared = prepare_samples([sample for sample, _ in samples], kinds)
    for (sample, negatives), (rendered, copied, jobs) in zip(samples, prepared, strict=True):
        seconds |= _seconds(jobs, sample.plan)
        if (old := sample.earlier) and not jobs and negatives is not None:
            data = encode_sample(rendered.assemble(copied, np.stack(negatives) if negatives else None))
            kept += (len(data), zlib.crc32(data)) == (old.span.size, old.span.crc32)
    return kept, seconds


def _seconds(jobs: AudioToEmbed, plan: PlannedSample) -> Seconds:
    return {job: len(pcm) / plan.speech.sample_rate for job, pcm in jobs.items()}
