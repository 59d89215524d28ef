"""Streams one split of a dataset as padded batches."""

import os
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from ..pipeline.dataset import Dataset
from ..pipeline.shards import decode_sample
from ..recipes.errors import UserError
from ..recipes.seeding import digest, generator

FIELDS_BY_ENCODER = {"semantic": ("semantic",), "speaker": ("speaker", "positives", "negatives")}
# Samples are sorted by length within pools of this many batches: little padding, yet new batch mates each epoch.
POOL_BATCHES = 50


@dataclass(frozen=True)
class Batch:
    """Zero-padded tensors. A field that was not asked for, or that the dataset lacks, is None."""

    keys: list[str]
    lengths: torch.Tensor  # (batch,), in samples
    noisy: torch.Tensor | None = None  # (batch, samples)
    clean: torch.Tensor | None = None
    semantic: torch.Tensor | None = None  # (batch, frames, width), float16
    semantic_lengths: torch.Tensor | None = None
    speaker: torch.Tensor | None = None  # (batch, width)
    positives: torch.Tensor | None = None  # (batch, positives, width)
    negatives: torch.Tensor | None = None
    metadata: list[dict[str, Any]] | None = None

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: each.to(device) for name, each in values.items() if torch.is_tensor(each)}
        return replace(self, **moved)


class ShardLoader:
    """Each pass is one epoch: every sample once, in an order that depends only on the seed and the epoch."""

    def __init__(
        self,
        data: str | Path,
        split: str,
        batch_seconds: float = 120,
        seed: int = 0,
        num_workers: int = 0,
        fields: Collection[str] | None = None,
        batch_samples: int | None = None,
    ) -> None:
        """`batch_seconds` counts padding too. A sample that is longer makes a batch of its own."""
        if torch.distributed.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise UserError("ShardLoader serves one process: several would each read every sample. Run one.")
        dataset = Dataset(data)
        available = ["noisy", "clean", "json", *(name for kind in dataset.encoders for name in FIELDS_BY_ENCODER[kind])]
        if missing := set(fields or ()) - set(available):
            raise UserError(f"{data} has no field {min(missing)}. It has {', '.join(available)}.")
        self._reader = _Reader(dataset, split, available if fields is None else list(fields))
        dataset.check_sizes(split)
        self._batch_samples = batch_seconds * dataset.sample_rate
        self._identity = digest(
            [shard["sha256"] for shard in dataset.description["shards"]], split, float(batch_seconds), seed
        )
        self.seed, self.num_workers, self._most_samples = seed, num_workers, batch_samples
        self.epoch = self._consumed = 0

    def __len__(self) -> int:
        """The number of batches in the current epoch."""
        return self.num_batches(self.epoch)

    def num_batches(self, epoch: int) -> int:
        return len(self._plan_epoch(epoch))

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the current epoch."""
        plan = self._plan_epoch(self.epoch)
        # The loader gets its own generator, since it would otherwise draw a seed from the global one.
        batches = DataLoader(
            self._reader,
            batch_size=None,
            sampler=plan[self._consumed :],
            num_workers=self.num_workers,
            generator=torch.Generator(),
        )
        for batch in batches:
            if isinstance(batch, UserError):
                raise batch
            self._consumed += 1
            if self._consumed == len(plan):
                self.epoch, self._consumed = self.epoch + 1, 0
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {"identity": self._identity, "epoch": self.epoch, "consumed": self._consumed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["identity"] != self._identity:
            raise UserError("This loader state is from another dataset, split, batch_seconds or seed.")
        self.epoch, self._consumed = state["epoch"], state["consumed"]

    def _plan_epoch(self, epoch: int) -> list[list[int]]:
        lengths, rng = self._reader.lengths, generator(self.seed, "epoch", epoch)
        order = rng.permutation(len(lengths))
        pool_size = max(int(POOL_BATCHES * self._batch_samples / lengths.mean()), 1)
        batches = []
        for start in range(0, len(order), pool_size):
            pool = order[start : start + pool_size]
            rows = pool[np.argsort(-lengths[pool], kind="stable")]
            while len(rows):
                size = min(max(int(self._batch_samples // lengths[rows[0]]), 1), self._most_samples or len(rows))
                batches.append(rows[:size].tolist())
                rows = rows[size:]
        return [batches[number] for number in rng.permutation(len(batches))]


class _Reader(torch.utils.data.Dataset[Batch | UserError]):
    """Reads samples by the byte ranges in the index."""

    def __init__(self, dataset: Dataset, split: str, fields: Sequence[str]) -> None:
        self.folder, self.fields = dataset.folder.resolve(), fields
        self.index = dataset.index(split, ["key", "shard", "byte_offset", "byte_length", "num_samples"])
        self.lengths = self.index["num_samples"].to_numpy()

    def __getitem__(self, rows: Sequence[int]) -> Batch | UserError:
        """An error is returned, because torch would wrap a raised one in a worker's traceback."""
        entries = [self.index.slice(row, 1).to_pylist()[0] for row in rows]
        try:
            samples = [self._read(entry) for entry in entries]
        except UserError as error:
            return error
        values: dict[str, Any] = {
            name: pad_sequence([torch.from_numpy(sample[name]) for sample in samples], batch_first=True)
            for name in self.fields
            if name != "json"
        }
        if "semantic" in self.fields:
            values["semantic_lengths"] = torch.tensor([len(sample["semantic"]) for sample in samples])
        if "json" in self.fields:
            values["metadata"] = [sample["json"] for sample in samples]
        return Batch([entry["key"] for entry in entries], torch.tensor(self.lengths[rows]), **values)

    def _read(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        path = self.folder / entry["shard"]
        try:
            with path.open("rb") as file:
                file.seek(entry["byte_offset"])
                sample = decode_sample(file.read(entry["byte_length"]), entry["key"], self.fields)
            if any(len(sample[name]) != entry["num_samples"] for name in ("noisy", "clean") if name in sample):
                raise ValueError("its audio is not the length that the index gives")
        except (OSError, ValueError, EOFError, tarfile.TarError, soundfile.SoundFileError) as error:
            raise UserError(f"{path} is damaged at sample {entry['key']} ({error}). Restore it.") from None
        return sample
