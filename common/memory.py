"""Whether networks fit a device, and how many copies of them."""

from collections.abc import Mapping
from typing import Protocol

import torch

from .errors import UserError
from .limits import WORKING_BYTES, free_memory_bytes


class Weighty(Protocol):
    @property
    def weight_bytes(self) -> int: ...


def free_bytes(device: torch.device, idle: bool = False) -> int:
    """With `idle`, a GPU's whole memory: asking what is free would leave this process holding some of it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory if idle else torch.cuda.mem_get_info(device)[0]
    return free_memory_bytes()


def copies_that_fit(footprints: Mapping[str, Weighty], device: torch.device, idle: bool = False) -> int:
    """At least one, or an error. `footprints` are by the name to show."""
    needed = sum(footprint.weight_bytes for footprint in footprints.values()) + WORKING_BYTES
    if (free := free_bytes(device, idle)) < needed:
        raise UserError(
            f"{' and '.join(footprints)} will not fit: {needed / 1e9:.1f} GB are needed, and {device} has "
            f"{free / 1e9:.1f} GB free. Free some, use a larger device, or choose smaller models (for a build, "
            "whisper and whisper-stats)."
        )
    return free // needed
