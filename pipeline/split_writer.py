"""Plans each split's files on the driver, and hands those that are not finished to the workers."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..recipes.seeding import digest
from . import tasks
from .executor import Executor, chunks, run_ahead
from .output_folder import Output
from .plan import PlannedSample, SplitPlanner
from .receipts import Receipt
from .reuse import EarlierDataset
from .shards import INDEX_SCHEMA, shard_path
from .voices import SEGMENTS_PER_FILE, voices_path

if TYPE_CHECKING:
    from .encoder_actors import EncoderActors

# Audio per task, in samples of similar length: for a GPU, a full batch. It does not follow the number of workers,
# because batch mates change an embedding's last bits.
CHUNK_SECONDS = {"cpu": 200, "cuda": 480}


@dataclass
class Tally:
    """What a build's summary says."""

    replaced_crops: int = 0
    kept_shards: int = 0  # From an earlier run of the same build.
    computed: Counter[str] = field(default_factory=Counter)  # Embeddings, by kind.
    copied: Counter[str] = field(default_factory=Counter)


class SplitWriter:
    def __init__(
        self,
        executor: Executor,
        output: Output,
        encoders: "EncoderActors | None",
        earlier: EarlierDataset | None,
        versions: object,
    ) -> None:
        """`versions` is whatever shapes the bytes besides the plans: the encoders and the libraries."""
        self.executor, self.output, self.earlier, self.versions = executor, output, earlier, versions
        self.kinds = list(encoders.identities) if encoders else []
        self.actors = cycle(encoders.actors if encoders else ())
        self.chunk_seconds = CHUNK_SECONDS[encoders.device if encoders else "cpu"]
        self.width = max(executor.cpus, executor.gpus)
        self.tally = Tally()
        self.entries: list[dict[str, Any]] = []
        self.index: list[pa.Table] = []

    def write(self, planner: SplitPlanner) -> None:
        name, folder = planner.split.name, self.output.folder
        voices, target_checksums = self._write_voices(planner) if planner.num_negatives else (None, [])
        shards = planner.shards()
        bar = self.executor.progress.add_task(f"Writing {name}", total=sum(map(len, shards)))
        finished: dict[str, tuple[dict[str, Any], pa.Table]] = {}

        def record(receipt: Receipt) -> None:
            finished[receipt.entry["path"]] = receipt.entry, pa.Table.from_pylist(receipt.rows, INDEX_SCHEMA)
            self.executor.progress.advance(bar, len(receipt.rows))

        def submit() -> Iterator[Any]:
            for number, slots in enumerate(shards):
                path, samples = shard_path(name, number), planner.plan(slots)
                self.tally.replaced_crops += sum(each.distortion.replaced_crop for each in samples if each.distortion)
                negatives = [target_checksums[negative.segment] for each in samples for negative in each.negatives]
                plan = digest(self.versions, [each.checksum() for each in samples], negatives)
                if receipt := self.output.claim(path, plan):
                    self.tally.kept_shards += 1
                    record(receipt)
                elif not self.kinds:
                    yield tasks.mix_shard.remote(folder, path, plan, samples)
                else:
                    parts = self._embed(samples, self._render_samples)
                    yield tasks.finish_shard.remote(folder, path, plan, [each.key for each in samples], voices, *parts)

        for receipt in self._run(submit(), planner, planner.recipe.shards.samples):
            record(receipt)
        for number in range(len(shards)):
            entry, rows = finished[shard_path(name, number)]
            self.entries.append(entry)
            self.index.append(rows)

    def _write_voices(self, planner: SplitPlanner) -> tuple[Any, list[str]]:
        """A reference to every segment's voice, and the checksum of the plan behind each."""
        name, folder = planner.split.name, self.output.folder
        earlier = self.earlier.voices(name) if self.earlier else []
        known = tasks.load_known_voices.remote(earlier) if earlier else None
        blocks = list(chunks(range(len(planner.segments)), SEGMENTS_PER_FILE))
        bar = self.executor.progress.add_task(f"Negatives for {name}", total=len(blocks))
        checksums: list[str] = []

        def submit() -> Iterator[Any]:
            for number, segments in enumerate(blocks):
                path, samples = voices_path(name, number), planner.plan_targets(segments)
                checksums.extend(own := [each.checksum() for each in samples])
                if self.output.claim(path, plan := digest(self.versions, own)):
                    self.executor.progress.advance(bar)
                else:
                    parts = self._embed(samples, lambda chunk: tasks.render_targets.remote(chunk, known))
                    yield tasks.finish_voices.remote(folder, path, plan, [each.key for each in samples], *parts)

        for _ in self._run(submit(), planner, SEGMENTS_PER_FILE):
            self.executor.progress.advance(bar)
        return tasks.load_voices.remote([folder / voices_path(name, n) for n in range(len(blocks))]), checksums

    def _run(self, submitted: Iterator[Any], planner: SplitPlanner, samples_per_file: int) -> Iterator[Receipt]:
        """Keeps enough files in flight to busy every worker while one is written. More would only fill memory."""
        seconds = samples_per_file * sum(clip.duration_s for clip in planner.segments) / len(planner.segments)
        tasks_per_file = math.ceil(seconds / self.chunk_seconds) if self.kinds else 1
        for receipt in run_ahead(submitted, 1 + math.ceil(2 * self.width / tasks_per_file)):
            self.tally.computed.update(receipt.computed)
            self.tally.copied.update(receipt.copied)
            yield receipt

    def _render_samples(self, chunk: Sequence[PlannedSample]) -> Any:
        earlier = [found for each in chunk if self.earlier and (found := self.earlier.sample(each.key))]
        return tasks.render_samples.remote(chunk, self.kinds, earlier)

    def _embed(self, samples: Sequence[PlannedSample], render: Callable[[Sequence[PlannedSample]], Any]) -> list[Any]:
        parts = []
        for chunk in _by_length(samples, self.chunk_seconds):
            rendered, jobs = render(chunk)
            parts += [rendered, next(self.actors).embed.remote(jobs, chunk[0].speech.sample_rate)]
        return parts


def _by_length(samples: Sequence[PlannedSample], most_seconds: float) -> Iterator[list[PlannedSample]]:
    chunk: list[PlannedSample] = []
    seconds = 0.0
    for sample in sorted(samples, key=lambda sample: sample.speech.num_samples):
        if chunk and seconds + sample.speech.duration_s > most_seconds:
            yield chunk
            chunk, seconds = [], 0.0
        chunk.append(sample)
        seconds += sample.speech.duration_s
    yield chunk
