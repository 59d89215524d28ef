"""Qwen2's forward pass on packed tokens, with fewer passes over memory than transformers makes."""

from typing import Any

import torch
from torch.nn.functional import rms_norm

from .packing import Packing


def run_language_model(network: Any, hidden: torch.Tensor, packing: Packing) -> torch.Tensor:
    """The last hidden state, (tokens, width), of a `Qwen2Model`. `hidden` is overwritten."""
    cos, sin = (each[0, :, None] for each in network.rotary_emb(hidden, packing.positions[None]))
    for layer in network.layers:
        attention, mlp = layer.self_attn, layer.mlp
        normed = _normalise(hidden, layer.input_layernorm)
        query, key, value = (
            projection(normed).unflatten(1, (-1, attention.head_dim))
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        hidden += attention.o_proj(packing.attend(_rotate(query, cos, sin), _rotate(key, cos, sin), value, causal=True))
        normed = _normalise(hidden, layer.post_attention_layernorm)
        hidden += mlp.down_proj(mlp.act_fn(mlp.gate_proj(normed)).mul_(mlp.up_proj(normed)))
    return _normalise(hidden, network.norm)


def _normalise(hidden: torch.Tensor, norm: Any) -> torch.Tensor:
    return rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _rotate(heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    rotated, half = heads * cos, heads.shape[-1] // 2
    rotated[..., :half].addcmul_(heads[..., half:], sin[..., :half], value=-1)
    rotated[..., half:].addcmul_(heads[..., :half], sin[..., half:])
    return rotated
