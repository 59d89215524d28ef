"""Chooses where a model runs."""

import os
import re

import torch

from ..recipes.errors import UserError


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise UserError(f"--device {name}: expected cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"--device {name}: torch sees {torch.cuda.device_count()} GPU(s). Use --device cpu.")
    return device


def device_of_rank(device: torch.device) -> torch.device:
    """Under a launcher, `cuda` means this process's own GPU."""
    if device.type != "cuda":
        return device
    local_size, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if local_size > 1 and device.index is not None:
        raise UserError(f"--device {device} would put every process on one GPU. Use --device cuda.")
    if local_size > gpus:
        raise UserError(f"{local_size} processes need a GPU each, and torch sees {gpus}. Start fewer.")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index)
