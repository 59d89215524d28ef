"""Plans each split's files on the driver, and hands those that are not finished to the workers."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from ....common.code_hashes import mixing_version
from ....common.seeding import digest
from ....manifests.clip_table import table_of
from ...dataset.storage.shards import INDEX_SCHEMA, join_index, shard_path
from ...dataset.storage.spans import SPAN_COLUMNS, SampleSpan
from ...encoders.embeddings import CHUNK_SECONDS
from ...executor.ray_executor import Executor
from ...samples.plan import SplitPlanner
from ..output.completion import CompletionMarker
from ..output.output_folder import Output
from ..planning.negatives import negatives_path
from ..planning.reuse import EarlierDataset, content_keys_table
from ..planning.shard_plans import KeyedPlan, ShardPlan, ShardPlans
from . import tasks
from .backlog import Backlog
from .frozen_splits import copy_shard

if TYPE_CHECKING:
    from ..embedding.encoder_actors import EncoderActors

# A chunk of negatives counts for this much of a chunk of samples, since it skips the semantic encoder.
NEGATIVES_WEIGHT = 1 / 8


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
        """`versions` is whatever shapes the bytes besides the content keys: the format and the encoders."""
        self.executor, self.output, self.earlier, self.versions = executor, output, earlier, versions
        self.kinds = list(encoders.identities) if encoders else []
        self.actors = encoders.actors if encoders else []
        self.chunk_seconds = CHUNK_SECONDS[encoders.device if encoders else "cpu"]
        self.tally = Tally()
        self.entries: list[dict[str, Any]] = []
        self.index = INDEX_SCHEMA.empty_table()
        self.content_keys: list[pa.Table] = []  # In the order of the index.

    def write(self, *planners: SplitPlanner | str, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Give all the splits at once: the next one's chunks then follow the last one's without a gap.

        A name stands for a frozen split of the earlier dataset. `meanwhile` runs once all is handed out, on the
        cores that the last shards leave idle.
        """
        with Backlog(self.executor, self.actors) as backlog:
            splits = [
                _FrozenSplit(self, planner, backlog) if isinstance(planner, str) else _Split(self, planner, backlog)
                for planner in planners
            ]
            for split in splits:
                split.submit()
            meanwhile()
        shards = [split.finished[number] for split in splits for number in sorted(split.finished)]
        self.entries, self.index = [entry for entry, _ in shards], join_index([rows for _, rows in shards])


@dataclass(frozen=True)
class _FileToEmbed:
    """One that needs embeddings."""

    planned: tasks.PlannedFile
    samples: Sequence[KeyedPlan]
    render: Callable[[Sequence[KeyedPlan]], Any]
    weight: float = 1
    chunks: list[Any] = field(default_factory=list)  # References, as they are submitted.
    embeddings: list[Any] = field(default_factory=list)


class _FrozenSplit:
    def __init__(self, writer: SplitWriter, name: str, backlog: Backlog) -> None:
        self.writer, self.name, self.backlog = writer, name, backlog
        self.finished: dict[int, tuple[dict[str, Any], pa.Table]] = {}

    def submit(self) -> None:
        earlier, output = self.writer.earlier, self.writer.output
        assert earlier
        index = earlier.dataset.index(self.name, SPAN_COLUMNS)
        self.bar = self.writer.executor.progress.add_task(f"Copying {self.name}", total=len(index))
        self.writer.content_keys.append(content_keys_table([""] * len(index), [""] * len(index)))
        for number, shard in enumerate(earlier.dataset.description.shards):
            if shard.split != self.name:
                continue
            record, plan = partial(self._record, number), digest(shard.sha256, mixing_version())
            if marker := output.claim(shard.path, plan):
                self.writer.tally.kept_shards += 1
                record(marker)
                continue
            rows = index.filter(pc.field("shard") == shard.path).to_pylist()
            spans = [SampleSpan.of(earlier.folder, row) for row in rows]
            self.backlog.make_room_for_file()
            copying = copy_shard.remote(tasks.PlannedFile(output.folder, shard.path, plan, ()), shard, spans)
            self.backlog.add_file(shard.path, copying, 1, record)

    def _record(self, number: int, marker: CompletionMarker) -> None:
        self.finished[number] = marker.entry, table_of(marker.rows, INDEX_SCHEMA)
        self.writer.executor.progress.advance(self.bar, len(marker.rows))


class _Split:
    def __init__(self, writer: SplitWriter, planner: SplitPlanner, backlog: Backlog) -> None:
        self.writer, self.planner, self.backlog = writer, planner, backlog
        self.name, self.output, self.folder = planner.split.name, writer.output, writer.output.folder
        self.finished: dict[int, tuple[dict[str, Any], pa.Table]] = {}  # Each shard's entry and rows, by number.
        self.negative_vectors: list[Any] = []  # A reference to each file's, or None while they are only on disk.

    def submit(self) -> None:
        self.plans = ShardPlans(self.planner, self.writer.earlier)
        self.bar = self.writer.executor.progress.add_task(f"Writing {self.name}", total=self.plans.num_samples)
        files = self.plans.earlier_negatives
        self.known_negatives = tasks.load_known_negatives.remote(files) if files else None
        for number, shard in enumerate(self.plans):
            self._submit_shard(number, shard)

    def _submit_shard(self, number: int, planned: ShardPlan) -> None:
        tally, path = self.writer.tally, shard_path(self.name, number)
        samples, negatives = planned.samples, planned.negatives
        tally.replaced_crops += sum(mixture.replaced_crop for sample in samples if (mixture := sample.plan.mixture))
        content_keys = [sample.content_key for sample in samples]
        self.writer.content_keys.append(content_keys_table(content_keys, [sample.negatives_hash for sample in samples]))
        negatives_file = self._plan_negatives(list(planned.targets.values()))
        plan = digest(self.writer.versions, content_keys, [self.plans.target_keys[segment] for segment in negatives])
        record = partial(self._record, number)
        if marker := self.output.claim(path, plan):
            tally.kept_shards += 1
            record(marker)
            self._embed(negatives_file)
        elif not self.writer.kinds:
            self.backlog.make_room_for_file()
            mixing = tasks.mix_shard.remote(self._planned_file(path, plan, samples), samples)
            self.backlog.add_file(path, mixing, 1, record)
        else:
            shard = _FileToEmbed(self._planned_file(path, plan, samples), samples, self._render_samples)
            self._embed(negatives_file, shard)
            picked = self._pick_negatives(negatives) if negatives else None
            finishing = tasks.finish_shard.remote(shard.planned, picked, *shard.chunks, *shard.embeddings)
            self.backlog.add_file(path, finishing, len(shard.chunks), record)

    def _planned_file(self, path: str, plan: str, samples: Sequence[KeyedPlan]) -> tasks.PlannedFile:
        return tasks.PlannedFile(self.folder, path, plan, [sample.plan.key for sample in samples])

    def _plan_negatives(self, targets: Sequence[KeyedPlan]) -> _FileToEmbed | None:
        """The file of the negatives that no earlier shard needed, if there are any and it is not finished."""
        if not targets:
            return None
        path = negatives_path(self.name, len(self.negative_vectors))
        self.negative_vectors.append(None)
        if self.output.claim(path, plan := digest(self.writer.versions, [target.content_key for target in targets])):
            return None
        return _FileToEmbed(self._planned_file(path, plan, targets), targets, self._render_targets, NEGATIVES_WEIGHT)

    def _embed(self, negatives_file: _FileToEmbed | None, shard: _FileToEmbed | None = None) -> None:
        """Their chunks take turns, since negatives alone come too slowly to busy a GPU. Then those are written."""
        if not (files := [file for file in (shard, negatives_file) if file]):
            return
        self.backlog.make_room_for_file()
        turns = []
        for file in files:
            chunks = list(_by_length(file.samples, self.writer.chunk_seconds))
            turns += [(number / len(chunks), file, chunk) for number, chunk in enumerate(chunks)]
        for _, file, chunk in sorted(turns, key=lambda turn: turn[0]):
            sample_rate = chunk[0].plan.speech.sample_rate
            rendered, embeddings = self.backlog.embed(partial(file.render, chunk), sample_rate, file.weight)
            file.chunks.append(rendered)
            file.embeddings.append(embeddings)
        if negatives_file:
            content_keys = [target.content_key for target in negatives_file.samples]
            results = *negatives_file.chunks, *negatives_file.embeddings
            marker, self.negative_vectors[-1] = tasks.finish_negatives.remote(
                negatives_file.planned, content_keys, *results
            )
            self.backlog.add_file(negatives_file.planned.path, marker, 0, self._count)

    def _pick_negatives(self, segments: Sequence[int]) -> Any:
        places = [self.plans.negative_files.places[segment] for segment in segments]
        order = {file: number for number, file in enumerate({file for file, _ in places})}
        for file in order:
            if self.negative_vectors[file] is None:
                self.negative_vectors[file] = tasks.load_negatives.remote(self.folder / negatives_path(self.name, file))
        places = [(order[file], row) for file, row in places]
        return tasks.pick_negatives.remote(places, *(self.negative_vectors[file] for file in order))

    def _render_samples(self, chunk: Sequence[KeyedPlan]) -> Any:
        return tasks.render_samples.remote(chunk, self.writer.kinds)

    def _render_targets(self, chunk: Sequence[KeyedPlan]) -> Any:
        return tasks.render_targets.remote(chunk, self.known_negatives)

    def _record(self, number: int, marker: CompletionMarker) -> None:
        self._count(marker)
        self.finished[number] = marker.entry, table_of(marker.rows, INDEX_SCHEMA)
        self.writer.executor.progress.advance(self.bar, len(marker.rows))

    def _count(self, marker: CompletionMarker) -> None:
        self.writer.tally.computed.update(marker.computed)
        self.writer.tally.copied.update(marker.copied)


def _by_length(samples: Sequence[KeyedPlan], most_seconds: float) -> Iterator[list[KeyedPlan]]:
    chunk: list[KeyedPlan] = []
    seconds = 0.0
    for sample in sorted(samples, key=lambda sample: sample.plan.num_samples):
        if chunk and seconds + sample.plan.duration_s > most_seconds:
            yield chunk
            chunk, seconds = [], 0.0
        chunk.append(sample)
        seconds += sample.plan.duration_s
    yield chunk
