"""Lays a batch's tokens end to end, so that only attention ever sees padding."""

from collections.abc import Sequence

import numpy as np
import torch

from .attention import attend_packed, attend_padded
from .batching import upload
from .options import Options


class Packing:
    def __init__(self, lengths: Sequence[int], device: torch.device, options: Options) -> None:
        is_valid = np.arange(max(lengths)) < np.array(lengths)[:, None]
        self.shape = is_valid.shape
        self.positions = upload(np.nonzero(is_valid)[1].copy(), device)
        self._slots = upload(np.flatnonzero(is_valid), device)
        self._tokens = upload(np.cumsum(is_valid) - 1, device)
        self._mask = None if is_valid.all() else upload(is_valid[:, None, None, :], device)
        is_packed = options.packed_attention and self._mask is not None
        self._bounds = upload(np.cumsum([0, *lengths], dtype=np.int32), device) if is_packed else None

    def pack(self, padded: torch.Tensor) -> torch.Tensor:
        """(batch, longest, ...) to (tokens, ...)."""
        flat = padded.flatten(0, 1)
        return flat if self._mask is None else flat.index_select(0, self._slots)

    def pad(self, packed: torch.Tensor) -> torch.Tensor:
        """The reverse of `pack`. The padding repeats each clip's last token."""
        return (packed if self._mask is None else packed.index_select(0, self._tokens)).unflatten(0, self.shape)

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, causal: bool) -> torch.Tensor:
        """Attention within each clip, from (tokens, heads, head width) to (tokens, width)."""
        if self._bounds is not None:
            return attend_packed(query, key, value, self._bounds, self.shape[1], (-1, 0 if causal else -1)).flatten(1)
        # The padding comes last, so a causal model needs no mask.
        mask = None if causal else self._mask
        return self.pack(attend_padded(self.pad(query), self.pad(key), self.pad(value), mask, causal)).flatten(1)
