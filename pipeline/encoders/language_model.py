"""Qwen2's forward pass on packed tokens, with fewer launches and passes over memory than transformers makes."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import rms_norm

from .options import Options
from .packing import Packing
from .projections import Fp8Projection, Projection, fused


class LanguageModel:
    def __init__(self, network: Any, options: Options) -> None:
        """`network` is a `Qwen2Model`, on its device already."""
        self.network = network
        self.layers = [_DecoderLayer(layer, Fp8Projection if options.fp8 else Projection) for layer in network.layers]
        self._before, self._after = (
            fused(_DecoderLayer.before_attention, options),
            fused(_DecoderLayer.after_attention, options),
        )

    def __call__(self, hidden: Tensor, packing: Packing) -> Tensor:
        """The last hidden state, (tokens, width). `hidden` is overwritten."""
        cos, sin = (table[0, :, None] for table in self.network.rotary_emb(hidden, packing.positions[None]))
        for layer in self.layers:
            attended = packing.attend(*self._before(layer, hidden, cos, sin), causal=True)
            hidden = self._after(layer, hidden, attended)
        return _normalise(hidden, self.network.norm)


class _DecoderLayer(nn.Module):
    def __init__(self, layer: Any, projection: type[Projection]) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.head_width = attention.head_dim
        self.heads, self.key_heads = (
            linear_layer.out_features // self.head_width for linear_layer in (attention.q_proj, attention.k_proj)
        )
        self.attention_norm, self.mlp_norm = layer.input_layernorm, layer.post_attention_layernorm
        self.query_key_value = projection(attention.q_proj, attention.k_proj, attention.v_proj)
        self.gate_up, self.activation = projection(mlp.gate_proj, mlp.up_proj), mlp.act_fn
        self.output, self.down = projection(attention.o_proj), projection(mlp.down_proj)

    def before_attention(self, hidden: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        heads = self.query_key_value(_normalise(hidden, self.attention_norm)).unflatten(1, (-1, self.head_width))
        rotated = _rotate(heads[:, : -self.key_heads], cos, sin)
        return rotated[:, : self.heads], rotated[:, self.heads :], heads[:, -self.key_heads :]

    def after_attention(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = self.output.add_to(hidden, attended)
        gate, up = self.gate_up(_normalise(hidden, self.mlp_norm)).chunk(2, dim=1)
        return self.down.add_to(hidden, self.activation(gate).mul_(up))


def _normalise(hidden: Tensor, norm: Any) -> Tensor:
    return rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    rotated, half = heads * cos, heads.shape[-1] // 2
    rotated[..., :half].addcmul_(heads[..., half:], sin[..., :half], value=-1)
    rotated[..., half:].addcmul_(heads[..., :half], sin[..., half:])
    return rotated
