"""Whether the encoders fit a device, and how many copies of them."""

from collections.abc import Mapping
from pathlib import Path

import torch

from ...recipes.errors import UserError
from .base import Footprint

# Activations, the libraries and a CUDA context, beyond the weights.
WORKING_BYTES = 2**30
# The limit and the statistics of a container, which the operating system's own count ignores.
CGROUP = Path("/sys/fs/cgroup")


def free_bytes(device: torch.device, idle: bool = False) -> int:
    """With `idle`, a GPU's whole memory: asking what is free would leave this process holding some of it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory if idle else torch.cuda.mem_get_info(device)[0]
    import psutil

    available = psutil.virtual_memory().available
    limit = CGROUP / "memory.max"
    if limit.exists() and (text := limit.read_text().strip()).isdecimal():
        statistics = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        available = min(available, int(text) - int(statistics["anon"]))
    return available


def copies_that_fit(footprints: Mapping[str, Footprint], device: torch.device, idle: bool = False) -> int:
    """At least one, or an error. `footprints` are by the name to show."""
    needed = sum(footprint.weight_bytes for footprint in footprints.values()) + WORKING_BYTES
    if (free := free_bytes(device, idle)) < needed:
        raise UserError(
            f"{' and '.join(footprints)} will not fit: {needed / 1e9:.1f} GB are needed, and {device} has "
            f"{free / 1e9:.1f} GB free. Free some, use a larger device, or build with the light encoders "
            "(whisper, whisper-stats)."
        )
    return free // needed
