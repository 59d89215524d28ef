"""A batch of samples as padded tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...recipes.members import STEMS

AUDIO_FIELDS = ("noisy", "clean", *STEMS)  # As long as the sample.


@dataclass  # Not frozen: Lightning sets the fields of a copy to change their precision.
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
    datasets: list[str] | None = None  # Of a blend: where each sample is from, since two datasets may share a key.
    loader_state: dict[str, Any] | None = None  # The state that continues after this batch.
    speech: Tensor | None = None  # (batch, samples): with noise and talker, it adds up to the undistorted input.
    noise: Tensor | None = None
    talker: Tensor | None = None
    enrolment: Tensor | None = None  # (batch, samples of the longest), and never cropped
    enrolment_lengths: Tensor | None = None  # 0 where the speaker has no other speech.
    enrolment_speaker: Tensor | None = None  # (batch, width)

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
        lists: dict[str, Any] = {
            name: column[:count] for name, column in vars(self).items() if isinstance(column, list)
        }
        return replace(self._map(lambda tensor: tensor[:count]), **lists)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors: dict[str, Any] = {name: change(value) for name, value in vars(self).items() if torch.is_tensor(value)}
        return replace(self, **tensors, further={name: change(value) for name, value in self.further.items()})


DECLARED_FIELDS = frozenset(declared.name for declared in fields(Batch))


def collate(keys: list[str], lengths: list[int], samples: Sequence[Mapping[str, Any]], width: int | None) -> Batch:
    """`samples` hold the same decoded fields. Their audio is padded to `width`, or else to the longest."""
    values: dict[str, Any] = {"further": {}}
    for name in samples[0]:
        column = [sample[name] for sample in samples]
        if name == "json":
            values["metadata"] = column
            continue
        tensors = {name: _padded(column, width if name in AUDIO_FIELDS else None)}
        if column[0].ndim == 2 or name == "enrolment":
            tensors[f"{name}_lengths"] = torch.tensor([len(array) for array in column])
        for attribute, tensor in tensors.items():
            (values if attribute in DECLARED_FIELDS else values["further"])[attribute] = tensor
    return Batch(keys, torch.tensor(lengths), **values)


def _padded(arrays: Sequence[np.ndarray], width: int | None) -> Tensor:
    longest = max(arrays, key=len)
    is_pcm = longest.dtype == np.int16  # Fresh mixtures become floats here, to save a copy.
    padded = np.empty((len(arrays), width or len(longest), *longest.shape[1:]), np.float32 if is_pcm else longest.dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0
        if is_pcm:
            row *= 2.0**-15
    return torch.from_numpy(padded)
