"""Batches clips by length, and moves them to the device and back without waiting for it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ...common.errors import UserError


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A plain copy would wait for all the work that the GPU has queued."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def download(tensor: torch.Tensor) -> torch.Tensor:
    """From a GPU, into pinned memory, which is not to be read until the GPU has got that far."""
    return tensor.to("cpu", non_blocking=tensor.is_cuda)


def run_in_batches(
    clips: Sequence[np.ndarray],
    forward: Callable[[Sequence[np.ndarray]], torch.Tensor],
    budget_samples: int,
    device: torch.device,
) -> list[torch.Tensor]:
    """Each clip's row of `forward`, on the device. A batch's size times its longest clip fits the budget.

    A budget that is halved for lack of memory lasts for this call only, so that no call depends on an earlier one.
    """
    waiting = sorted(range(len(clips)), key=lambda number: -len(clips[number]))
    rows: dict[int, torch.Tensor] = {}
    while waiting:
        longest = len(clips[waiting[0]])
        batch = waiting[: max(budget_samples // longest, 1)]
        try:
            output = forward([clips[number] for number in batch])
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise UserError(
                    f"{device} ran out of memory on a single clip of {longest} samples. "
                    "Free some of its memory, or use a larger device."
                ) from None
            budget_samples = len(batch) // 2 * longest
        else:
            rows.update(zip(batch, output, strict=True))
            del waiting[: len(batch)]
    return [rows[number] for number in range(len(clips))]
