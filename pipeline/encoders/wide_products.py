"""Multiplies bfloat16 in float32 on devices that have no instructions for it, where that is several times faster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...common.devices import has_bfloat16

# Weights are widened this many at a time, so that the model takes no more memory and the allocator reuses one block.
WIDENED_AT_ONCE = 1 << 22


def wide_products(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Results are as without it but for the order of summation: bfloat16 kernels also sum in float32."""
    is_native = _cpu_has_bfloat16() if device.type == "cpu" else has_bfloat16(device)
    return _Widening() if dtype == torch.bfloat16 and not is_native else nullcontext()


def _cpu_has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class _Widening(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.linear:
            return _linear(*args, **kwargs or {})
        if func is torch.Tensor.addmm_:
            return args[0].add_(_linear(args[1], args[2].T))
        if func in (functional.conv1d, functional.scaled_dot_product_attention):
            wide = [arg.float() if getattr(arg, "dtype", None) == torch.bfloat16 else arg for arg in args]
            return func(*wide, **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    wide, output = inputs.float(), inputs.new_empty(*inputs.shape[:-1], len(weight))
    step = max(WIDENED_AT_ONCE // weight.shape[1], 1)
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        output[..., rows] = functional.linear(wide, weight[rows].float(), None if bias is None else bias[rows].float())
    return output
