"""One split's share of a dataset's records: what it was mixed from, and how its groups were joined and tied."""

import json
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from ....manifests.duplicates.voices import Voiceprints
from ....manifests.records import ComparedVoices, Join
from ...dataset.folder import Dataset
from ...dataset.provenance.holdings import IS_PAIR_NOISE, SCHEMA, VOICE, Holdings
from ...dataset.provenance.recordings import holdings_of


class SplitRecords:
    def __init__(self, dataset: Dataset, split: str) -> None:
        self.name, self.index, self.origin = split, dataset.index(split), dataset.origin(split)
        self.totals, self.is_official = dataset.description.splits[split], split in dataset.test_sets
        self.groups = [row for row in dataset.groups() if row[2] == split]
        self._merged = {self.origin.merged_groups(group) for _, group, _ in self.groups}
        whole = holdings_of(dataset)
        table = whole.table.filter(pa.array([split in splits for splits in whole.table["splits"].to_pylist()]))
        only = pa.array([[split]] * len(table), SCHEMA.field("splits").type)
        self.holdings = Holdings(table.set_column(SCHEMA.names.index("splits"), "splits", only), whole.terms)
        self.files: dict[str, set[str]] = defaultdict(set)  # The names of files and parts, by source.
        for name in filter(None, table.filter(~IS_PAIR_NOISE)["name"].to_pylist()):
            self.files[name.partition("/")[0]].add(name)

    def manifest(self, source: str, kind: str) -> Iterator[bytes]:
        """Its lines of a source's recordings, supervisions or cuts."""
        names = self.files.get(source, ())
        lines = self.origin.manifest(source, kind) if names else ()
        if kind == "recordings":
            wanted = {json.loads(line)["recording_id"] for line in self.manifest(source, "supervisions")}
            return (line for line in lines if json.loads(line)["id"] in wanted)
        return (line for line in lines if json.loads(line)["id"].rpartition("#")[0] in names)

    @property
    def joins(self) -> list[Join]:
        return [join for join in self.origin.description.joins if self._has(join.groups[0])]

    @property
    def voices(self) -> ComparedVoices | None:
        voices = self.origin.description.voices
        ties = tuple(tie for tie in self.origin.description.ties if all(map(self._has, tie.groups)))
        return voices and ComparedVoices(voices.method, voices.speakers, voices.is_cautious, ties)

    @property
    def voiceprints(self) -> Voiceprints:
        table = self.holdings.table
        return {
            method: dict(zip(*table.select(["name", VOICE + method]).drop_null().to_pydict().values(), strict=True))
            for method in self.holdings.voice_methods
        }

    def _has(self, group: str) -> bool:
        return self.origin.merged_groups(group) in self._merged
