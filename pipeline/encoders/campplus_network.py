"""funasr's CAM++ rearranged for inference on clips of mixed lengths, with every batch norm folded into weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import conv2d, linear

from . import fbank
from .batching import upload
from .packed_batch import PackedBatch

# The widest convolution reaches two frames at half the rate.
GAP_FRAMES = 4
# Lengths are rounded up by at most this share. Convolution libraries plan anew for each shape they meet.
SPARE_SHARE = 1 / 32


class CampPlusNetwork:
    def __init__(self, network: Any, device: torch.device) -> None:
        """`network` is of funasr's layers, on `device`, with the default batch norm and ReLU."""
        head, trunk = network.head, network.xvector
        self.device, self.fbank = device, fbank.Fbank(device)
        self.first, self.last = _Convolution(head.conv1, head.bn1), _Convolution(head.conv2, head.bn2)
        self.residuals = [_Residual(block) for block in (*head.layer1, *head.layer2)]
        # It reads channels and frequencies as one axis, which is a 2-D convolution over all the frequencies.
        weight, self.halving_bias = _fold_norm(trunk.tdnn.linear.weight, trunk.tdnn.nonlinear.batchnorm)
        self.halving_weight = _channels_last(weight.unflatten(1, (head.conv2.out_channels, -1)))
        self.blocks = [_DenseBlock(getattr(trunk, f"block{n}"), getattr(trunk, f"transit{n}")) for n in (1, 2, 3)]
        self.activation, self.output = trunk.out_nonlinear, trunk.dense

    def __call__(self, clips: Sequence[np.ndarray]) -> torch.Tensor:
        """(clips, width)."""
        lengths = np.array([fbank.num_frames(len(clip)) for clip in clips])
        spans = lengths + lengths % 2 + GAP_FRAMES  # Even, so that halving keeps each clip's own frames.
        starts = np.cumsum(spans) - spans
        step = 2 ** max(int(np.log2(spans.sum() * SPARE_SHARE)), 1)
        num_frames = -(-int(spans.sum()) // step) * step
        audio = np.zeros((num_frames - 1) * fbank.HOP + fbank.FRAME, np.float32)
        for clip, start in zip(clips, starts * fbank.HOP, strict=True):
            audio[start : start + len(clip)] = clip

        packed = PackedBatch(starts, lengths, num_frames, self.device)
        features = packed.centred(self.fbank(upload(audio, self.device)))
        maps = self.first(features.T.contiguous()[None, :, :, None].permute(0, 3, 1, 2), packed).relu_()
        for residual in self.residuals:
            maps = residual(maps, packed)
        maps = packed.clear_gaps(self.last(maps, packed).relu_(), dim=3)
        hidden = conv2d(maps, self.halving_weight, self.halving_bias, (1, 2), (0, 2)).relu_()[0, :, 0].T

        packed = PackedBatch(starts // 2, (lengths + 1) // 2, num_frames // 2, self.device)
        for block in self.blocks:
            hidden = block(hidden, packed)
        hidden = self.activation(hidden)
        variances = packed.means(packed.centred(hidden).square_()) * packed.lengths / (packed.lengths - 1)
        return self.output(torch.cat([packed.means(hidden), variances.sqrt_()], dim=1))


class _Convolution:
    """A 2-D convolution and its batch norm, on (1, channels, frequencies, frames)."""

    def __init__(self, convolution: Any, norm: Any) -> None:
        weight, self.bias = _fold_norm(convolution.weight, norm)
        self.weight, self.stride, self.padding = _channels_last(weight), convolution.stride, convolution.padding

    def __call__(self, maps: torch.Tensor, packed: PackedBatch) -> torch.Tensor:
        return conv2d(packed.clear_gaps(maps, dim=3), self.weight, self.bias, self.stride, self.padding)


class _Residual:
    def __init__(self, block: Any) -> None:
        self.first, self.second = _Convolution(block.conv1, block.bn1), _Convolution(block.conv2, block.bn2)
        self.shortcut = _Convolution(*block.shortcut) if len(block.shortcut) else None

    def __call__(self, maps: torch.Tensor, packed: PackedBatch) -> torch.Tensor:
        output = self.second(self.first(maps, packed).relu_(), packed)
        return output.add_(self.shortcut(maps, packed) if self.shortcut else maps).relu_()


class _Projection:
    """Batch norm, ReLU and a linear layer, in one pass over the input besides the product.

    relu(a x + b) is a max(x, -b / a) + b, with min for a negative a, and the linear layer absorbs a and b.
    """

    def __init__(self, norm: Any, weight: torch.Tensor, bias: torch.Tensor | float = 0.0) -> None:
        scale, shift = _affine(norm)
        knee = -shift / scale
        is_constant = ~knee.float().isfinite()
        self.lowest = torch.where((scale > 0) & ~is_constant, knee, -torch.inf).float()
        self.highest = torch.where((scale < 0) & ~is_constant, knee, torch.inf).float()
        matrix = weight[:, :, 0].double()
        self.weight = (matrix * scale).float()
        self.bias = (matrix @ torch.where(is_constant, shift.relu(), shift) + bias).float()

    def __call__(self, hidden: torch.Tensor) -> torch.Tensor:
        return _product(hidden.clamp(self.lowest, self.highest), self.weight, self.bias)


class _DenseLayer:
    def __init__(self, layer: Any) -> None:
        cam = layer.cam_layer
        folded = _fold_norm(layer.linear1.weight, layer.nonlinear2.batchnorm)
        self.bottleneck = _Projection(layer.nonlinear1.batchnorm, *folded)
        self.taps = cam.linear_local.weight.permute(2, 0, 1).flatten(0, 1).contiguous()
        self.dilation, self.growth = cam.linear_local.dilation[0], cam.linear_local.out_channels
        self.squeeze, self.excite = ((conv.weight[:, :, 0], conv.bias) for conv in (cam.linear1, cam.linear2))

    def __call__(self, hidden: torch.Tensor, packed: PackedBatch, out: torch.Tensor) -> None:
        hidden = packed.clear_gaps(self.bottleneck(hidden).relu_())
        before, local, after = _product(hidden, self.taps).chunk(3, dim=1)
        local[self.dilation :].add_(before[: -self.dilation])
        local[: -self.dilation].add_(after[self.dilation :])
        # The gate is constant within a segment, so it is computed once for each.
        gates = linear(linear(packed.contexts(hidden), *self.squeeze).relu_(), *self.excite).sigmoid_()
        torch.mul(local, gates.index_select(0, packed.segments), out=out)


class _DenseBlock:
    def __init__(self, block: Any, transit: Any) -> None:
        self.layers = [_DenseLayer(layer) for layer in block]
        self.transit = _Projection(transit.nonlinear.batchnorm, transit.linear.weight)

    def __call__(self, hidden: torch.Tensor, packed: PackedBatch) -> torch.Tensor:
        width = hidden.shape[1]
        grown = hidden.new_empty(len(hidden), self.transit.weight.shape[1])
        grown[:, :width] = hidden
        for layer in self.layers:
            layer(grown[:, :width], packed, out=grown[:, width : width + layer.growth])
            width += layer.growth
        return self.transit(grown)


def _product(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`linear`. On a CPU that would call MKL, which has half of oneDNN's speed on AMD's processors."""
    if hidden.is_cpu and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(hidden, weight, bias, "none", [], "")
    return linear(hidden, weight, bias)


def _affine(norm: Any) -> tuple[torch.Tensor, torch.Tensor]:
    scale = norm.weight.double() / (norm.running_var.double() + norm.eps).sqrt()
    return scale, norm.bias - norm.running_mean * scale


def _fold_norm(weight: torch.Tensor, norm: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and bias that equal a convolution without bias and then `norm`."""
    scale, shift = _affine(norm)
    return (weight.movedim(0, -1) * scale).movedim(-1, 0).float(), shift.float()


def _channels_last(weight: torch.Tensor) -> torch.Tensor:
    return weight.clone(memory_format=torch.channels_last)
