"""Adds up what one dataset's shards hold, and checks what spans them: keys, negatives and the dataset's own lists."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.errors import UserError
from ...common.files import list_files
from ...common.mapping import Item, Result
from ..dataset.folder import INDEX, SPLITS, Dataset
from .separation import CosineTally
from .shard_inspection import NEGATIVES_SCHEMA, Expectation, Findings, inspect_shard


class Streamer(Protocol):
    """A `Mapper` that may give its results one at a time."""

    def __call__(self, function: Callable[[Item], Result], items: Sequence[Item], label: str) -> Iterable[Result]: ...


@dataclass(frozen=True)
class Problem:
    check: str  # shards, members, levels, band, distortions, labels, groupings, clips, index, records or overlap
    message: str
    dataset: str
    shard: str | None = None

    def __str__(self) -> str:
        return f"{self.dataset}/{self.shard}: {self.message}" if self.shard else f"{self.dataset}: {self.message}"


class SplitInventory:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.speakers: dict[str, str | None] = {}
        self.others: dict[tuple[str, str, str], str] = {}
        self.speech: dict[str, str] = {}
        self.borrowed: dict[tuple[str, str, str, str], str] = {}
        self.enrolments: dict[tuple[str, str, bytes], str] = {}
        self.groups: dict[tuple[str, str], str] = {}
        self.contents: dict[tuple[str, str], tuple[str, str]] = {}
        self.negatives = [NEGATIVES_SCHEMA.empty_table()]
        self._voices: dict[tuple[bool, str], np.ndarray] = {}

    def add(self, findings: Findings) -> None:
        self.counts += findings.counts
        self.speakers |= findings.speakers
        self.others |= findings.others
        self.speech |= findings.speech
        self.borrowed |= findings.borrowed
        self.enrolments |= findings.enrolments
        self.groups |= findings.groups
        self.contents |= findings.contents
        if findings.negatives:
            self.negatives.append(pa.table(list(zip(*findings.negatives, strict=True)), NEGATIVES_SCHEMA))
        for name, total in findings.voices.items():
            self._voices[name] = self._voices.get(name, 0) + total

    @property
    def voices(self) -> dict[str, np.ndarray]:
        """The direction of each speaker's embeddings: of clean speech if any sample has them as a negative."""
        return {speaker: total for (_, speaker), total in sorted(self._voices.items())}


class Inventory:
    def __init__(self, dataset: Dataset, stream: Streamer) -> None:
        # Opened anew, so that the index is the one on disk and not one that was read earlier.
        self.dataset, self.name = Dataset(dataset.folder, dataset.description), str(dataset.folder)
        self.problems: list[Problem] = []
        self.splits = {name: SplitInventory() for name in dataset.splits}
        self.cosines = CosineTally()
        shards, keys = dataset.description.shards, set[str]()
        for shard, findings in zip(shards, stream(inspect_shard, list(self._expectations()), "Auditing"), strict=True):
            self.problems += (Problem(*problem, self.name, shard.path) for problem in findings.problems)
            for key in sorted(keys & findings.speakers.keys()):
                self._fail("members", f"sample {key} is also in another shard", shard.path)
            keys.update(findings.speakers)
            self.splits[shard.split].add(findings)
            if "speaker" in dataset.encoders_of(shard.split):
                self.cosines.update(findings.cosines)
        # A lost sample would also make a fault of every negative that names it.
        is_whole = not any(problem.check in ("shards", "members") for problem in self.problems)
        for name, split in self.splits.items():
            self._check_negatives(name, split, is_whole)
            self._check_babble(name, split)
            self._check_borrowed(name, split, is_whole)
        self._check_lists()
        self._check_records()

    def _fail(self, check: str, message: str, shard: str | None = None) -> None:
        self.problems.append(Problem(check, message, self.name, shard))

    def _expectations(self) -> Iterator[Expectation]:
        dataset = self.dataset
        try:
            index = dataset.index()
        except UserError as error:
            self._fail("index", str(error))
            index = None
        rows = defaultdict(list)
        for row, shard in enumerate([] if index is None else index["shard"].to_pylist()):
            rows[shard].append(row)
        folder, rate = dataset.folder.resolve(), dataset.sample_rate
        fields = {name: dataset.origin(name).fields(name) for name in self.splits}
        for entry in dataset.description.shards:
            path, split = entry.path, entry.split
            listed = None if index is None else index.take(pa.array(rows[path], pa.int64()))
            made = dataset.origin(split).description
            grouped = {"positives": made.recipe.groups.positives, "negatives": made.recipe.groups.negatives}
            groups = dict.fromkeys(grouped, 0) if split in dataset.test_sets else grouped
            target, encoders = made.recipe.mix.target, made.encoders
            yield Expectation(folder / path, entry, fields[split], rate, target, encoders, groups, listed)

    def _alike_in(self, name: str, split: SplitInventory) -> Callable[[str, str], str]:
        """What says why a speaker is not someone else than a sample's own, and otherwise nothing."""
        merged = (origin := self.dataset.origin(name)).merged_groups
        tied = {
            frozenset(map(merged, tie.groups))
            for tie in origin.description.ties
            if not tie.parted and all(("speaker", group) in split.groups for group in tie.groups)
        }

        def why_alike(sample_speaker: str, speaker: str) -> str:
            pair = frozenset((merged(sample_speaker), merged(speaker)))
            return "its own speaker" if len(pair) == 1 else "whose voice is tied to its own" if pair in tied else ""

        return why_alike

    def _check_babble(self, name: str, split: SplitInventory) -> None:
        why_alike = self._alike_in(name, split)
        for (sample_speaker, talker, part), sample in split.others.items():
            if fault := why_alike(sample_speaker, talker):
                self._fail("labels", f"sample {sample} of {sample_speaker} has {part} of {talker}, {fault}")

    def _check_borrowed(self, name: str, split: SplitInventory, is_whole: bool) -> None:
        """Talkers, enrolments and babble are the speech of samples of the split, which say whose that is."""
        for (part, key, speaker, content), sample in split.borrowed.items():
            if key not in split.speakers:
                fault = f"which is not in {name}" if is_whole else ""
            elif split.speakers[key] not in (None, speaker):
                fault = f"but that sample is of {split.speakers[key]}"
            else:
                fault = "" if split.speech[key] == content else "but that sample is of another file"
            if fault:
                self._fail("labels", f"sample {sample} has {part} of {speaker} from the sample {key}, {fault}")
        # A segment gives one clip and one embedding, and no clip is of two speakers.
        speakers = {key: speaker for _, key, speaker, _ in split.borrowed}
        firsts: dict[str, tuple[object, str]] = {}
        for (key, audio_hash, vector_hash), sample in split.enrolments.items():
            speaker = self.dataset.merged_groups(speakers[key])
            for same, facts, fault in (
                (key, (audio_hash, vector_hash), f"different audio or embeddings of one enrolment, from {key}"),
                (audio_hash, speaker, "one enrolment for two speakers"),
            ):
                if (first := firsts.setdefault(same, (facts, sample)))[0] != facts:
                    self._fail("groupings", f"samples {first[1]} and {sample} hold {fault}")

    def _check_negatives(self, name: str, split: SplitInventory, is_whole: bool) -> None:
        why_alike, negatives = self._alike_in(name, split), pa.concat_tables(split.negatives)
        for batch in negatives.to_batches():
            for sample, sample_speaker, key, speaker, _ in zip(*batch.to_pydict().values(), strict=True):
                fault = why_alike(sample_speaker, speaker)
                if not fault and key not in split.speakers:
                    fault = f"which is not in {name}" if is_whole else ""
                elif not fault and split.speakers[key] != speaker:
                    fault = f"but that sample is of {split.speakers[key] or 'noise alone'}"
                if fault:
                    self._fail(
                        "groupings", f"sample {sample} of {sample_speaker} has the negative {key} of {speaker}, {fault}"
                    )
        # One segment has one embedding wherever it is drawn, and two speakers never share one.
        for same, differing, fault in (
            ("key", "vector", "different embeddings of one"),
            ("vector", "speaker", "one embedding for two speakers'"),
        ):
            counts = negatives.group_by(same, use_threads=False).aggregate([(differing, "count_distinct")])
            for value in counts.filter(pc.field(f"{differing}_count_distinct") > 1)[same]:
                rows = negatives.filter(pc.field(same) == value).to_pylist()
                rarest = Counter(row[differing] for row in rows).most_common()[-1][0]
                odd = next(row for row in rows if row[differing] == rarest)
                other = next(row for row in rows if row[differing] != rarest)
                self._fail(
                    "groupings", f"samples {odd['sample']} and {other['sample']} hold {fault} negative, {odd['key']}"
                )

    def _check_records(self) -> None:
        """Those that no other check reads."""
        for path in sorted(self.dataset.description.checksums.keys() - {INDEX, SPLITS}):
            try:
                self.dataset.read_record(path)
            except UserError as error:
                self._fail("records", str(error))

    def _check_lists(self) -> None:
        description = self.dataset.description
        listed = {shard.path for shard in description.shards}
        for name in self.splits:
            for path in sorted(f"{name}/{file}" for file in list_files(self.dataset.folder / name)):
                if path.endswith(".tar") and path not in listed and "/." not in path:
                    self._fail("shards", "is not one of the dataset's shards, yet a glob would read it", path)
            samples = sum(shard.samples for shard in description.shards if shard.split == name)
            if samples != (planned := description.splits[name].samples):
                self._fail("shards", f"the shards of {name} are listed with {samples} of its {planned} samples")
        try:
            declared = set(self.dataset.groups())
        except UserError as error:
            return self._fail("index", str(error))
        for name, split in self.splits.items():
            for (kind, group), key in split.groups.items():
                if (kind, group, name) not in declared and not group.endswith(":unlabelled"):
                    self._fail("index", f"sample {key} uses the {kind} {group}, which {SPLITS} does not give to {name}")
