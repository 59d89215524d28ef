"""Lays a batch's tokens end to end, so that only attention ever sees padding."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .batching import upload
from .options import Options

# Not cuDNN's, which builds a plan for each new shape, as nearly every batch is.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Packing:
    def __init__(self, lengths: Sequence[int], device: torch.device, options: Options) -> None:
        is_valid = np.arange(max(lengths)) < np.array(lengths)[:, None]
        self.shape = is_valid.shape
        self.positions = upload(np.nonzero(is_valid)[1].copy(), device)
        self._slots = upload(np.flatnonzero(is_valid), device)
        self._tokens = upload(np.cumsum(is_valid) - 1, device)
        self._mask = None if is_valid.all() else upload(is_valid[:, None, None, :], device)
        self._bounds = upload(np.cumsum([0, *lengths], dtype=np.int32), device) if options.packed_attention else None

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
            return self._attend_packed(query, key, value, self._bounds, causal).flatten(1)
        query, key, value = (self.pad(each).transpose(1, 2) for each in (query, key, value))
        # The padding comes last, so a causal model needs no mask.
        mask = None if causal else self._mask
        with sdpa_kernel(ATTENTION_BACKENDS):
            output = scaled_dot_product_attention(
                query, key, value, mask, is_causal=causal, enable_gqa=key.shape[1] != query.shape[1]
            )
        return self.pack(output.transpose(1, 2)).flatten(1)

    def _attend_packed(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bounds: torch.Tensor, causal: bool
    ) -> torch.Tensor:
        from torch.nn.attention.varlen import varlen_attn  # It imports the compiler.

        if (sharing := query.shape[1] // key.shape[1]) > 1:
            key, value = (each.repeat_interleave(sharing, dim=1) for each in (key, value))
        longest, window = self.shape[1], (-1, 0 if causal else -1)
        return cast(torch.Tensor, varlen_attn(query, key, value, bounds, bounds, longest, longest, window_size=window))
