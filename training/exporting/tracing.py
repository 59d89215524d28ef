"""Traces a module for inputs of any length, with stand-ins for the torch functions that export badly."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..models.conditioners import PADDING_LOGIT

OPSET, DOMAIN = 20, "noisemill"


def trace(module: nn.Module, *examples: Tensor) -> onnx.FunctionProto:
    """An ONNX function, named after the module's class, whose inputs may have any size along their first axes."""
    lengths = (tuple({0: torch.export.Dim.DYNAMIC} for _ in examples),)
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # The exporter's remarks are about its own insides.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(
                _WithStandIns(module).eval(),
                examples,
                dynamic_shapes=lengths,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
            exported = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    finally:
        logging.disable(disabled)
    assert exported
    graph = exported.model_proto.graph
    for node in graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    weights = [onnx.helper.make_node("Constant", [], [weight.name], value=weight) for weight in graph.initializer]
    inputs, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_function(DOMAIN, type(module).__name__, inputs, outputs, [*weights, *graph.node], opsets)


class _WithStandIns(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> Any:
        with _StandIns():
            return self.module(*inputs)


class _StandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return STAND_INS.get(func, func)(*args, **kwargs or {})


@dataclass(frozen=True)
class _Spectrum:
    """As much of a complex tensor as a filter needs, since ONNX has no complex arithmetic."""

    real: Tensor
    imag: Tensor

    @classmethod
    def __torch_function__(cls, *_: Any) -> Any:
        """With it, torch's functions accept a spectrum, and so reach their stand-ins."""
        return NotImplemented

    def __getitem__(self, index: Any) -> "_Spectrum":
        return _Spectrum(self.real[index], self.imag[index])

    def __mul__(self, gains: Tensor) -> "_Spectrum":
        return _Spectrum(self.real * gains, self.imag * gains)


def _rfft(frames: Tensor) -> _Spectrum:
    """As matrix products, since onnxruntime's transform is slow unless the size is a power of two."""
    basis = np.fft.rfft(np.eye(frames.shape[-1]))
    return _Spectrum(frames @ _constant(basis.real), frames @ _constant(basis.imag))


def _irfft(spectrum: _Spectrum, size: int) -> Tensor:
    cosines, sines = (_constant(np.fft.irfft(unit * np.eye(size // 2 + 1), size)) for unit in (1, 1j))
    return spectrum.real @ cosines + spectrum.imag @ sines


def _constant(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


def _unfold(audio: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Joins whole steps. The exporter would gather each sample by an index of its own."""
    if not dimension == audio.ndim - 1 == 1:
        return audio.unfold(dimension, size, step)
    count, parts = (audio.shape[1] - size) // step + 1, -(-size // step)
    steps = F.pad(audio, (0, (count + parts - 1) * step - audio.shape[1])).unflatten(1, (count + parts - 1, step))
    return torch.cat([steps[:, part : part + count, : size - part * step] for part in range(parts)], dim=2)


def _max_pool1d(values: Tensor, size: int, stride: int = 0, padding: int = 0, ceil_mode: bool = False) -> Tensor:
    """torch's fixes the length."""
    return F.max_pool2d(values.unsqueeze(-2), (1, size), (1, stride or size), (0, padding), 1, ceil_mode).squeeze(-2)


def _take_along_dim(values: Tensor, index: Tensor, dim: int) -> Tensor:
    """torch's fixes the length."""
    return values.gather(dim, index.expand(*values.shape[:dim], -1, *values.shape[dim + 1 :]))


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any) -> Tensor:
    """For a mask of booleans, the exporter would search all the weights for NaN, which takes a fifth of the time."""
    return F.scaled_dot_product_attention(query, key, value, (~mask).to(query.dtype) * PADDING_LOGIT, **options)


def _lstm(inputs: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], *options: Any) -> tuple[Tensor, ...]:
    """ONNX's own, in place of a loop over frames. It starts from zeros, and its last state is not given back."""
    has_bias, layers, _, _, is_bidirectional, is_batch_first = options
    if has_bias or layers > 1 or not is_bidirectional or is_batch_first:
        return torch.lstm(inputs, tuple(state), tuple(weights), *options)
    gates = [torch.cat([weight.chunk(4)[gate] for gate in (0, 3, 1, 2)]) for weight in weights]  # In ONNX's order.
    length, batch, width = *inputs.shape[:2], weights[1].shape[1]
    outputs = torch.onnx.ops.symbolic(
        "LSTM",
        (inputs, torch.stack(gates[0::2]), torch.stack(gates[1::2])),
        {"hidden_size": width, "direction": "bidirectional"},
        dtype=inputs.dtype,
        shape=(length, 2, batch, width),
    )
    return outputs.transpose(1, 2).flatten(2), *state


STAND_INS: dict[Any, Callable[..., Any]] = {
    torch.fft.rfft: _rfft,
    torch.fft.irfft: _irfft,
    Tensor.unfold: _unfold,
    F.max_pool1d: lambda *args, return_indices=False, dilation=1, **kwargs: _max_pool1d(*args, **kwargs),
    Tensor.take_along_dim: _take_along_dim,
    F.scaled_dot_product_attention: _attend,
    torch.lstm: _lstm,
}
