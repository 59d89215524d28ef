"""One dataset's part in a loader: the samples that the filter keeps, whole, cropped or mixed afresh."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import UserError
from ...common.seeding import generator
from ...pipeline.dataset.filtering import matching_dry, matching_stored
from ...pipeline.dataset.folder import GROUPED_FIELDS, Dataset
from ...pipeline.dataset.storage.sample_store import SampleStore
from ...pipeline.samples.cropping import draw_start, speech_frames
from ...recipes.members import ENROLMENT_FIELDS
from .batches import AUDIO_FIELDS


@dataclass(frozen=True)
class Serving:
    """What the loader was asked for, of every dataset alike."""

    split: str
    seed: int
    fields: Collection[str] | None
    crop_samples: int | None
    where: str | None
    remix: bool
    mix: Mapping[str, Any] | None
    is_threaded: bool


class Served(NamedTuple):
    key: str
    length: int
    fields: dict[str, Any]


class BlendPart:
    def __init__(self, dataset: Dataset, serving: Serving, cache_dir: Path | None, cache_bytes: int) -> None:
        self.name, self.serving, self.sample_rate = str(dataset.folder), serving, dataset.sample_rate
        self.store = SampleStore(dataset, serving.split, cache_dir, cache_bytes)
        self.remixer, kept_for_remixing = None, cache(partial(self._kept_for_remixing, dataset))
        if serving.remix:
            from ...pipeline.dataset.remixing.remixer import remixer_for  # Mixing's libraries are slow to import.

            options = serving.seed, serving.mix, serving.crop_samples, serving.is_threaded
            self.remixer = remixer_for(dataset, serving.split, *options, kept_for_remixing)
        self.fields = self._fields(dataset)
        self.rows = kept_for_remixing() if self.remixer else self._kept_as_stored(dataset)  # Of the split's index.
        if serving.fields is not None and set(self.fields) & set(ENROLMENT_FIELDS) - set(dataset.description.encoders):
            self.rows = self._with_enrolments(dataset)
        lengths = self.remixer.longest if self.remixer else self.store.lengths
        self.longest = np.minimum(lengths, serving.crop_samples or lengths)[self.rows]  # In any epoch.
        self.is_remote = not (isinstance(dataset.folder, Path) or self.remixer)
        # A crop is placed by its target, whether or not that is served.
        self._guide = "clean" if "clean" in dataset.fields(serving.split) else "noisy"

    def _fields(self, dataset: Dataset) -> list[str]:
        if self.remixer:
            return self.remixer.fields(self.serving.fields)
        fields = dataset.fields(self.serving.split, self.serving.fields)
        if not self.serving.crop_samples:
            return fields
        stale = [name for name in fields if name in (*dataset.description.encoders, *GROUPED_FIELDS)]
        if self.serving.fields is not None and stale:
            raise UserError(
                f"The stored {stale[0]} embedding is of a whole sample, so it cannot be served with a crop. "
                "Leave it out of `fields` and run your encoder on the batch, or leave out crop_seconds."
            )
        return [name for name in fields if name not in stale]

    def _kept_for_remixing(self, dataset: Dataset) -> np.ndarray:
        if (where := self.serving.where) is None:
            return self._some(np.arange(len(self.store)))
        label = f"`where` on {self.name}, which with remix sees only the speech's columns (`mix` sets the rest)"
        return self._some(np.flatnonzero(matching_dry(dataset, self.serving.split, where, label)))

    def _kept_as_stored(self, dataset: Dataset) -> np.ndarray:
        if (where := self.serving.where) is None:
            return self._some(np.arange(len(self.store)))
        with_enrolments = not set(self.fields).isdisjoint(ENROLMENT_FIELDS)
        is_kept = matching_stored(dataset, self.serving.split, where, f"`where` on {self.name}", with_enrolments)
        return self._some(np.flatnonzero(is_kept))

    def _some(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            where = self.serving.where
            cause = "is empty" if where is None else f"has no sample where {where}. Widen the filter"
            raise UserError(f"The {self.serving.split} split of {self.name} {cause}.")
        return rows

    def _with_enrolments(self, dataset: Dataset) -> np.ndarray:
        """Whoever asks for enrolments by name gets no sample that lacks one."""
        if self.remixer and self.serving.where is not None:
            has_one = np.array(list(map(self.remixer.has_enrolment, self.rows)))
        else:
            has_one = dataset.index(self.serving.split, ["enrolment_s"])["enrolment_s"].to_numpy()[self.rows] > 0
        if not has_one.any():
            raise UserError(
                f"No sample of the {self.serving.split} split of {self.name} has an enrolment, since no speaker has a "
                "second segment. Add speech, or widen any `where`."
            )
        return self.rows[has_one]

    def reopen(self) -> None:
        """In a process that was forked from the one that made this."""
        self.store = self.store.for_this_process()
        self.remixer = self.remixer and self.remixer.for_this_process()

    def read(
        self, rows: Sequence[int], repeats: Sequence[int], epoch: int, fetched: Sequence[bytes] | None = None
    ) -> list[Served]:
        """`repeats` tells apart a row's turns within one epoch. `fetched` is the rows' bytes, if they are at hand."""
        keys = [self.store.keys[row].as_py() for row in rows]
        if self.remixer:
            mixed = self.remixer.read(rows, self.fields, epoch, repeats)
            return [Served(key, sample.pop("length"), sample) for key, sample in zip(keys, mixed, strict=True)]
        fields = {*self.fields, self._guide} if self.serving.crop_samples else self.fields
        samples = self.store.read(rows, fields, fetched=fetched)
        served = list(map(Served, keys, self.store.lengths[rows].tolist(), samples))
        if not (size := self.serving.crop_samples):
            return served
        return [self._cropped(whole, size, epoch, repeat) for whole, repeat in zip(served, repeats, strict=True)]

    def _cropped(self, whole: Served, size: int, epoch: int, repeat: int) -> Served:
        rng = generator(self.serving.seed, "crop", epoch, whole.key, repeat)
        frames = speech_frames(whole.fields[self._guide], self.sample_rate)
        start, length = draw_start(frames, whole.length, size, self.sample_rate, rng), min(size, whole.length)
        fields = {name: whole.fields[name] for name in self.fields}
        fields |= {name: fields[name][start : start + length] for name in AUDIO_FIELDS if name in fields}
        if "json" in self.fields:
            fields["json"] = {**whole.fields["json"], "crop": {"start": start, "num_samples": length}}
        return Served(whole.key, length, fields)
