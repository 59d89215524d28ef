"""The dry speech, noises and RIRs that a remixable dataset keeps: each split's table of them, and their audio."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....manifests.audio.measures import Measures
from ....manifests.clips import Clip
from ....manifests.splits.splitting import Split
from ....recipes.corpora.base import Pair
from ....recipes.reverberation import has_direct_path
from ..folder import REMIX, Dataset
from .pcm_blocks import StoredAudio

KINDS = ("speaker", "noise", "room")  # In the order of a table's rows.
CLIPS_SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "unit": pa.int32(),  # Its group, or groups that were joined, numbered within the kind.
        "keys": pa.list_(pa.string()),  # Of speech: the samples that are made of it, by copy.
        "file": pa.string(),  # A file of blocks, relative to the dataset. Splits may share one.
        "first_block": pa.int64(),
        "num_samples": pa.int64(),
        "audio_hash": pa.string(),  # As `hash_blocks` gives it.
        "speech_frames": pa.large_binary(),  # Of speech: a bit for each 10 ms, set where it is no pause.
        "labels": pa.large_string(),  # JSON, as `encode_labels` writes it.
    }
)
PLAIN_LABELS = (
    *("source", "path", "part", "segment", "group", "sha256", "channel", "start"),
    *("language", "text", "rt60_s", "train_only", "band_hz", "copy_of"),
)


def table_path(split: str) -> str:
    return f"{REMIX}/{split}.parquet"


def enrolments_path(split: str) -> str:
    """Of the speaker embedding of the enrolment that each row of speech gives."""
    return f"{REMIX}/{split}.enrolments.npy"


def encode_labels(clip: Clip) -> str:
    """All that a plan, or a sample's metadata, takes from the clip."""
    labels = {name: getattr(clip, name) for name in (*PLAIN_LABELS, "silences")}
    noise_groups = clip.pair.noise_groups if clip.pair else None
    return json.dumps({**labels, "columns": dict(clip.columns), "measures": clip.measures, "pair": noise_groups})


class ClipTable:
    """One split's clips, by row. Each is made when it is asked for, so a large corpus costs only its table."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self.table = dataset.read_table(table_path(split)).combine_chunks()
        self.name, self.sample_rate = split, dataset.sample_rate
        files = self.table["file"].combine_chunks().dictionary_encode()
        self._files = [dataset.folder.absolute() / path for path in files.dictionary.to_pylist()]
        self._file_numbers = files.indices.to_numpy()
        self._first_blocks, self.lengths = (self.table[name].to_numpy() for name in ("first_block", "num_samples"))
        self._labels, self._hashes, self._frames, self.keys = (
            self.table[name].chunk(0) for name in ("labels", "audio_hash", "speech_frames", "keys")
        )
        self._ties = tuple(tie for tie in dataset.description.ties if not tie.parted)
        self._direct_paths: dict[str, bool] = {}

    def __len__(self) -> int:
        return len(self.table)

    def reopen(self) -> None:
        """A remote file system does not survive a fork, and a copy of a path opens its own."""
        self._files = deepcopy(self._files)

    def clip(self, row: int) -> Clip:
        labels, num_samples = json.loads(self._labels[row].as_py()), int(self.lengths[row])
        measures, noise_groups, silences = labels.pop("measures"), labels.pop("pair"), labels.pop("silences")
        name, file = f"{labels['source']}/{labels['path']}", self._files[self._file_numbers[row]]
        return Clip(
            **labels,
            location=f"the stored {name}",
            sample_rate=self.sample_rate,
            num_samples=num_samples,
            silences=tuple(map(tuple, silences)),
            pair=None if noise_groups is None else Pair(None, noise_groups=tuple(noise_groups)),
            measured=Measures(**measures) if measures else None,
            audio=StoredAudio(name, file, int(self._first_blocks[row]), labels["start"], self._hashes[row].as_py()),
        )

    def rows_of(self, keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Of the speech of these samples."""
        return pc.list_parent_indices(self.keys).take(pc.index_in(keys, self.keys.flatten())).to_numpy()

    def has_direct_path(self, rir: Clip) -> bool:
        """From its audio, when it is first drawn: a corpus may have too many to read before the first batch."""
        if rir.name not in self._direct_paths:
            self._direct_paths[rir.name] = has_direct_path(rir.read(), self.sample_rate)
        return self._direct_paths[rir.name]

    def speech_frames(self, row: int) -> np.ndarray:
        return np.unpackbits(np.frombuffer(self._frames[row].as_py(), np.uint8)).view(bool)

    def split(self, segments: np.ndarray | None = None) -> Split:
        """As the planner takes it. A segment's number is its row, or its place among the only `segments` to have."""
        kinds, units = np.array(self.table["kind"]), self.table["unit"].to_numpy()
        lists: list[Any] = []
        for kind in KINDS:
            [rows] = np.nonzero(kinds == kind)
            rows = segments if kind == "speaker" and segments is not None else rows
            starts = np.flatnonzero(np.diff(units[rows], prepend=-1)).tolist()
            lists.append([_Rows(self, rows[start:end]) for start, end in pairwise([*starts, len(rows)])])
        return _StoredSplit(self.name, lists[0], lists[1], lists[2], ties=self._ties)


@dataclass(frozen=True, slots=True, eq=False)
class _Rows(Sequence[Clip]):
    table: ClipTable
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, place: int) -> Clip: ...
    @overload
    def __getitem__(self, place: slice) -> "_Rows": ...
    def __getitem__(self, place: int | slice) -> "Clip | _Rows":
        return (
            _Rows(self.table, self.rows[place]) if isinstance(place, slice) else self.table.clip(int(self.rows[place]))
        )


class _StoredSplit(Split):
    @property
    def segments(self) -> Any:
        speakers: Any = self.speakers
        return _Rows(speakers[0].table, np.concatenate([clips.rows for clips in speakers]))
