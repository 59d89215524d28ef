"""The attention kernels that the encoders and the models share. Neither kind plans anew for each shape."""

from typing import cast

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Not cuDNN's, which torch prefers on an H100: it builds a plan for each new shape, as nearly every batch is.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend_padded(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False) -> Tensor:
    """All are (batch, frames, heads, head width), as is the result."""
    query, key, value = (heads.transpose(1, 2) for heads in (query, key, value))
    with sdpa_kernel(BACKENDS):
        output = scaled_dot_product_attention(
            query, key, value, mask, is_causal=causal, enable_gqa=key.shape[1] != query.shape[1]
        )
    return output.transpose(1, 2)


def attend_packed(
    query: Tensor, key: Tensor, value: Tensor, bounds: Tensor, longest: int, window: tuple[int, int]
) -> Tensor:
    """FlashAttention on (frames, heads, head width), between `bounds`. A `window` of -1 reaches without limit."""
    from torch.nn.attention.varlen import varlen_attn  # It imports the compiler.

    if (sharing := query.shape[1] // key.shape[1]) > 1:
        key, value = (heads.repeat_interleave(sharing, dim=1) for heads in (key, value))
    return cast(Tensor, varlen_attn(query, key, value, bounds, bounds, longest, longest, window_size=window))
