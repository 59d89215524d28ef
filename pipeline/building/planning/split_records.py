"""One split's share of a dataset's records: what it was mixed from, and how its groups were joined and tied."""

import json
from collections.abc import Iterator
from dataclasses import replace

from ....manifests.records import ComparedVoices, Join
from ...dataset.folder import Dataset
from ...dataset.provenance.recordings import GROUP_KINDS


class SplitRecords:
    def __init__(self, dataset: Dataset, split: str) -> None:
        self.name, self.index, self.origin = split, dataset.index(split), dataset.origin(split)
        self.is_official = split in dataset.test_sets
        self.groups = [row for row in dataset.groups() if row[2] == split]
        self._merged = {self.origin.merged_groups(group) for _, group, _ in self.groups}
        # Where splits share a speaker, each recording is still in only one.
        spoken = {name_of(**row) for row in self.index.select(["source", "path", "part"]).to_pylist()}
        groups = {row[:2] for row in self.groups}
        self.files: dict[str, dict[str, str]] = {}  # The group of each file or part, by source.
        for source in self.origin.description.recipe.sources:
            kind, files = GROUP_KINDS[source.role], self.origin.files_of(source.name).to_pylist()
            self.files[source.name] = {
                file["name"]: file["group"]
                for file in files
                if (file["name"] in spoken if kind == "speaker" else (kind, file["group"]) in groups)
            }

    def manifest(self, source: str, kind: str) -> Iterator[bytes]:
        """Its lines of a source's recordings, supervisions or cuts."""
        if kind == "recordings":
            wanted = {json.loads(line)["recording_id"] for line in self.manifest(source, "supervisions")}
            return (line for line in self.origin.manifest(source, kind) if json.loads(line)["id"] in wanted)
        lines = self.origin.manifest(source, kind) if self.files[source] else ()
        return (line for line in lines if json.loads(line)["id"].rpartition("#")[0] in self.files[source])

    @property
    def joins(self) -> list[Join]:
        return [join for join in self.origin.description.joins if self._has(join.groups[0])]

    @property
    def voices(self) -> ComparedVoices | None:
        voices = self.origin.description.voices
        return voices and replace(voices, ties=tuple(tie for tie in voices.ties if all(map(self._has, tie.groups))))

    def _has(self, group: str) -> bool:
        return self.origin.merged_groups(group) in self._merged


def name_of(source: str, path: str, part: str | None) -> str:
    return f"{source}/{path}" + (f"#{part}" if part else "")
