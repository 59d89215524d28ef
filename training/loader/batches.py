"""A batch of samples as padded tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

OWN_FIELDS = ("noisy", "clean", "semantic", "speaker", "positives", "negatives")


@dataclass(frozen=True)
class Batch:
    """Zero-padded tensors. A field that was not asked for, or that the dataset lacks, is None."""

    keys: list[str]
    lengths: Tensor  # (batch,), in samples
    noisy: Tensor | None = None  # (batch, samples)
    clean: Tensor | None = None
    semantic: Tensor | None = None  # (batch, frames, width), float16
    semantic_lengths: Tensor | None = None
    speaker: Tensor | None = None  # (batch, width)
    positives: Tensor | None = None  # (batch, positives, width)
    negatives: Tensor | None = None
    metadata: list[dict[str, Any]] | None = None
    positives_lengths: Tensor | None = None
    negatives_lengths: Tensor | None = None
    # Embeddings of further names, as NAME and, for frames, NAME_lengths. Each is an attribute too.
    further: Mapping[str, Tensor] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Tensor:
        if name not in (further := vars(self).get("further", {})):
            raise AttributeError(f"This batch has no {name}. Is it among the loader's fields?")
        return further[name]

    def to(self, device: torch.device | str) -> Self:
        # A copy to the CPU that does not block could be read before it is done.
        non_blocking = torch.device(device).type == "cuda"
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def first(self, count: int) -> Self:
        """The first samples, with the padding that they had."""
        metadata = self.metadata and self.metadata[:count]
        return replace(self._map(lambda tensor: tensor[:count]), keys=self.keys[:count], metadata=metadata)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors: dict[str, Any] = {name: change(value) for name, value in vars(self).items() if torch.is_tensor(value)}
        return replace(self, **tensors, further={name: change(value) for name, value in self.further.items()})


def collate(keys: list[str], lengths: np.ndarray, samples: Sequence[Mapping[str, Any]]) -> Batch:
    """`samples` hold the same decoded fields."""
    values: dict[str, Any] = {"further": {}}
    for name in samples[0]:
        column = [sample[name] for sample in samples]
        if name == "json":
            values["metadata"] = column
            continue
        tensors = values if name in OWN_FIELDS else values["further"]
        tensors[name] = _padded(column)
        if column[0].ndim == 2:
            tensors[f"{name}_lengths"] = torch.tensor([len(array) for array in column])
    return Batch(keys, torch.tensor(lengths), **values)


def _padded(arrays: Sequence[np.ndarray]) -> Tensor:
    longest = max(arrays, key=len)
    padded = np.empty((len(arrays), *longest.shape), longest.dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0
    return torch.from_numpy(padded)
