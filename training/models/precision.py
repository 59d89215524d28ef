"""The precision that the models compute in: bfloat16 on a GPU that has it, and float32 elsewhere."""

from functools import cache

import torch
from torch import nn

from ...common.devices import has_bfloat16


def mixed_precision(device: torch.device, on_cpu: bool = False) -> torch.autocast:
    """Not float16 on an older GPU, whose gradients would underflow. `on_cpu` allows a CPU that has bfloat16 too."""
    is_mixed = has_bfloat16(device) or (on_cpu and device.type == "cpu" and _cpu_has_bfloat16())
    return torch.autocast(device.type, torch.bfloat16 if is_mixed else None, enabled=is_mixed)


@cache
def _cpu_has_bfloat16() -> bool:
    """Any other emulates it, slowly."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def cast_for_inference(backbone: nn.Module, device: torch.device) -> None:
    """Casts once the weights that `mixed_precision` would cast at each step. An LSTM stays as it was trained."""
    if has_bfloat16(device):
        for module in backbone.modules():
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
                module.bfloat16()
