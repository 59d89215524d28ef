"""Linear layers that read one input, joined into one product, in the checkpoint's type or in FP8."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .options import Options

FP8 = torch.float8_e4m3fn
FP8_ALIGNMENT = 16

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(function: Function, options: Options) -> Function:
    """With `compile`, one graph serves every layer and length. No kernel that affects rounding is chosen by timing."""
    if not options.compile:
        return function
    return cast(Function, torch.compile(function, fullgraph=True, dynamic=True, options={"deterministic": True}))


class Projection(nn.Module):
    def __init__(self, *layers: Any) -> None:
        """The layers are left as views of the joined weight, so that no memory is taken twice."""
        super().__init__()
        weights = [layer.weight for layer in layers]
        self.weight = _frozen(torch.cat(weights)) if len(weights) > 1 else weights[0]
        for weight, part in zip(weights, self.weight.split(list(map(len, weights))), strict=True):
            weight.data = part
        biases = [layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias for layer in layers]
        self.bias = _frozen(torch.cat(biases)) if any(layer.bias is not None for layer in layers) else None

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)

    def add_to(self, hidden: Tensor, inputs: Tensor) -> Tensor:
        """The residual connection. Without a bias, the product's own kernel adds it."""
        return hidden.addmm_(inputs, self.weight.T) if self.bias is None else hidden.add_(self(inputs))


class Fp8Projection(Projection):
    """Each token and each output channel has its own scale, so that batch mates do not matter."""

    def __init__(self, *layers: Any) -> None:
        """The layers lose their weights."""
        super().__init__(*layers)
        if self.weight.dtype != torch.bfloat16 or any(size % FP8_ALIGNMENT for size in self.weight.shape):
            raise ValueError(f"`precision: fp8` needs 16-bit weights whose sizes are multiples of {FP8_ALIGNMENT}")
        self.weight, self.scales = map(_frozen, _to_fp8(self.weight))
        for layer in layers:
            layer.weight = None

    def forward(self, inputs: Tensor) -> Tensor:
        rows, scales = _to_fp8(inputs)
        return torch._scaled_mm(rows, self.weight.T, scales, self.scales.view(1, -1), self.bias, out_dtype=inputs.dtype)

    def add_to(self, hidden: Tensor, inputs: Tensor) -> Tensor:
        return hidden.add_(self(inputs))


def _to_fp8(matrix: Tensor) -> tuple[Tensor, Tensor]:
    scales = matrix.abs().amax(dim=1, keepdim=True).float().clamp_(min=1e-12) / torch.finfo(FP8).max
    return (matrix / scales).to(FP8), scales


def _frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)
