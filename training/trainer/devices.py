"""Which GPU each process of a launcher takes."""

import os

import torch

from ...recipes.errors import UserError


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
