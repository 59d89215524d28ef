"""What systems are scored on: splits of a dataset, or folders of files."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from rich.progress import Progress

from ....common.errors import UserError
from ....common.files import Location, address_of, list_files, write_atomically
from ....common.seeding import digest
from ....manifests.audio.decoding import AudioReader, DecodeError
from ....pipeline.dataset.folder import Dataset
from ....pipeline.dataset.provenance.holdings import Holdings
from ....pipeline.dataset.provenance.recordings import holdings_of
from ....pipeline.dataset.storage.sample_store import SampleStore
from ....recipes.corpora.rows import column_name
from ....recipes.corpora.tree import one_line, read_text
from ....recipes.filters import name_columns
from ...enhancer.input_folders import location_of
from ..measuring.sounds import recorded_rate
from ..results import RATE
from .pairing import list_audio, pair_by_key, pair_by_name

# A sample's `mixture`.
NOISY, CLEAN_INPUT, NOISE_ONLY = "noisy", "clean", "noise_only"
SILENT_TARGETS = (NOISE_ONLY, "absent")
BY_RATE = "sample_rate"  # The column that files of several rates are broken down by.


@dataclass(frozen=True)
class ScoredClip:
    name: str  # A sample's key, or a file's relative path without its suffix.
    speaker: str  # What intervals resample: for noise alone, the noise's group.
    seconds: float
    noisy: Location | None
    clean: Location | None
    language: str | None = None
    text: str | None = None
    split: str | None = None
    snr_db: float | None = None
    level_dbfs: float | None = None
    is_reverberant: bool | None = None
    mixture: str = NOISY
    has_enrolment: bool = False
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)  # Those to break the scores down by.
    sample_rate: int = RATE  # Of its reference, or else of its input.


@dataclass(frozen=True)
class Splits:
    data: str | Path
    names: Sequence[str] = ()  # By default, the official test sets and the splits with `test` in their name.
    max_files: int | None = None  # Of each split.
    seed: int = 0
    by: Sequence[str] = ()  # Columns of the index.

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.data)

    @cached_property
    def chosen(self) -> list[str]:
        dataset = self.dataset
        tests = [name for name in dataset.splits if name in dataset.test_sets or "test" in name.lower()]
        if not (names := list(dict.fromkeys(self.names)) or tests):
            raise UserError(f"{self.data} has no test split. Choose from {', '.join(dataset.splits)} with --split.")
        for name in names:
            dataset.fields(name)  # Refuses an unknown name.
        return names

    @cached_property
    def columns(self) -> dict[str, dict[str, Any]]:
        """The values of the `by` columns, by key."""
        if not self.by:
            return {}
        index, names = self.dataset.index(), list(dict.fromkeys(map(column_name, self.by)))
        if missing := [name for name in names if name not in index.column_names]:
            raise UserError(f"--by: {self.data} has no column {missing[0]}. {name_columns(index.schema)}")
        index = index.filter(pc.field("split").isin(self.chosen))
        return dict(zip(index["key"].to_pylist(), index.select(names).to_pylist(), strict=True))

    @cached_property
    def holdings(self) -> Holdings:
        return holdings_of(self.dataset)

    @property
    def fingerprint(self) -> str:
        return digest([shard.sha256 for shard in self.dataset.description.shards])

    @property
    def folders(self) -> list[Location]:
        return [self.dataset.folder]

    def clips(self, audio_folder: Location, progress: Progress) -> list[ScoredClip]:
        """Unpacks the samples' audio, so that every metric reads plain files."""
        folder, clips = audio_folder / self.fingerprint[:16], []
        columns, unpacked = self.columns, list_files(folder)
        for split in self.chosen:
            store, fields = SampleStore(self.dataset, split), self.dataset.fields(split)
            rows = store.rows
            for key in progress.track(_sample(rows, self.max_files, self.seed), description=f"Reading {split}"):
                if not re.fullmatch(r"\w+", key):
                    raise store.damage(rows[key], "its key is not a name")
                paths = {"json": folder / f"{key}.json"}
                paths |= {side: folder / f"{key}.{side}.flac" for side in ("noisy", "clean") if side in fields}
                if not all(path.name in unpacked for path in paths.values()):
                    for member, content in store.files(rows[key], list(paths)).items():
                        with write_atomically(paths[member]) as file:
                            file.write(content)
                sample = json.loads(paths["json"].read_bytes())
                mixture = sample.get("mixture", NOISY)
                group = sample["noises"][0]["group"] if mixture == NOISE_ONLY else sample["speaker"]
                clips.append(
                    ScoredClip(
                        name=key,
                        speaker=self.dataset.merged_groups(group),
                        seconds=sample["num_samples"] / sample["sample_rate"],
                        sample_rate=sample["sample_rate"],
                        noisy=paths["noisy"],
                        clean=None if mixture in SILENT_TARGETS else paths.get("clean"),
                        mixture=mixture,
                        has_enrolment="enrolment" in sample,
                        split=split,
                        columns=columns.get(key, {}),
                        # A provided pair does not say whether it is.
                        is_reverberant=None if sample.get("target") == "provided" else sample["rir"] is not None,
                        **{name: sample.get(name) for name in ("language", "text", "snr_db", "level_dbfs")},
                    )
                )
        return clips

    def pair(self, clips: Sequence[ScoredClip], estimates: Location) -> list[Location]:
        keys = self.dataset.index(columns=["key"])["key"].to_pylist()
        return pair_by_key([clip.name for clip in clips], set(keys), estimates)


@dataclass(frozen=True)
class Folders:
    clean: Location | None
    noisy: Location | None
    listed: Location  # The folder whose files make the set: the clean one, if there is one.
    language: str | None = None
    speaker_pattern: str | None = None
    max_files: int | None = None
    seed: int = 0
    with_text: bool = False

    @property
    def folders(self) -> list[Location]:
        return [folder for folder in (self.clean, self.noisy) if folder]

    def clips(self, audio_folder: Location, progress: Progress) -> list[ScoredClip]:
        files = list_audio(self.listed)
        clean, noisy = (pair_by_name(self.listed, folder) if folder else {} for folder in (self.clean, self.noisy))
        speakers = self._speakers(list(files))
        clips = [
            ScoredClip(
                name=name,
                speaker=speakers[name],
                noisy=noisy.get(name),
                clean=clean.get(name),
                language=self.language,
                text=one_line(read_text(path)) if self.with_text and (path := files[name].transcript) else None,
                **_header(location_of(files[name], self.listed)),
            )
            for name in _sample(files, self.max_files, self.seed)
        ]
        if len({clip.sample_rate for clip in clips if clip.seconds}) > 1:
            return [replace(clip, columns={BY_RATE: clip.sample_rate if clip.seconds else None}) for clip in clips]
        return clips

    def pair(self, clips: Sequence[ScoredClip], estimates: Location) -> list[Location]:
        paths = pair_by_name(self.listed, estimates)
        return [paths[clip.name] for clip in clips]

    def _speakers(self, names: Sequence[str]) -> dict[str, str]:
        if self.speaker_pattern is None:
            # The first folder, or the start of a name such as p232_001. If that tells none apart, each file is its own.
            for pattern in (r"[^/]*(?=/)|[^_-]*", r"(?:.*/)?[^_-]*", r".*"):
                speakers = {name: re.findall(f"(?s)^(?:{pattern})", name)[0] for name in names}
                if len(set(speakers.values())) > 1:
                    break
            return speakers
        try:
            matches = {name: re.search(self.speaker_pattern, name) for name in names}
        except re.error as error:
            raise UserError(f"--speaker-pattern is not a regular expression: {error}.") from None
        if unmatched := [name for name, match in matches.items() if not match]:
            raise UserError(f"--speaker-pattern {self.speaker_pattern} does not match {unmatched[0]}.")
        return {name: match[match.lastindex or 0] for name, match in matches.items() if match}


def _sample(names: Iterable[str], count: int | None, seed: int) -> list[str]:
    """A larger sample holds every smaller one, so their scores are reused."""
    return sorted(sorted(names, key=lambda name: digest(seed, "evaluate", name))[:count])


def _header(path: Location) -> dict[str, Any]:
    try:
        with AudioReader(address_of(path)) as reader:
            return {"seconds": reader.seconds, "sample_rate": recorded_rate(reader)}
    except DecodeError:  # Each metric reports it.
        return {"seconds": 0}
