"""Lays a batch's tokens end to end, so that only attention ever sees padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .batching import upload

# Not cuDNN's, which builds a plan for each new shape, as nearly every batch is.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Packing:
    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        is_valid = np.arange(max(lengths)) < np.array(lengths)[:, None]
        self.shape = is_valid.shape
        self.positions = upload(np.nonzero(is_valid)[1].copy(), device)
        self._slots = upload(np.flatnonzero(is_valid), device)
        self._tokens = upload(np.cumsum(is_valid) - 1, device)
        self._mask = None if is_valid.all() else upload(is_valid[:, None, None, :], device)

    def pack(self, padded: torch.Tensor) -> torch.Tensor:
        """(batch, longest, ...) to (tokens, ...)."""
        flat = padded.flatten(0, 1)
        return flat if self._mask is None else flat.index_select(0, self._slots)

    def pad(self, packed: torch.Tensor) -> torch.Tensor:
        """The reverse of `pack`. The padding repeats each clip's last token."""
        return (packed if self._mask is None else packed.index_select(0, self._tokens)).unflatten(0, self.shape)

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, causal: bool) -> torch.Tensor:
        """Attention within each clip, from (tokens, heads, head width) to (tokens, width)."""
        query, key, value = (self.pad(each).transpose(1, 2) for each in (query, key, value))
        # The padding comes last, so a causal model needs no mask.
        mask = None if causal else self._mask
        with sdpa_kernel(ATTENTION_BACKENDS):
            output = scaled_dot_product_attention(
                query, key, value, mask, is_causal=causal, enable_gqa=key.shape[1] != query.shape[1]
            )
        return self.pack(output.transpose(1, 2)).flatten(1)
