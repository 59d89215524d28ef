"""Conditional flow matching on the straight path from Gaussian noise x_0 to the clean mel x_1."""

from collections.abc import Callable

import torch
from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]  # (x_t, t) to the velocity. x_t is (batch, frames, bands), t (batch,).


def flow_loss(field: Field, x_0: Tensor, x_1: Tensor, t: Tensor, is_real: Tensor) -> Tensor:
    """The mean square error of the predicted x_1 - x_0, over real frames."""
    x_t = torch.lerp(x_0, x_1, t[:, None, None])
    error = (field(x_t, t) - (x_1 - x_0)).square().mean(dim=-1)
    return error[is_real].mean()


def gaussian_velocity(x_t: Tensor, t: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The expected x_1 - x_0 at x_t, if x_1 is Gaussian with this mean and variance."""
    t = t[:, None, None]
    slope = (t * variance - (1 - t)) / (t**2 * variance + (1 - t) ** 2)
    return mean + slope * (x_t - t * mean)


def solve_euler(field: Field, x_0: Tensor, steps: int) -> Tensor:
    x_t = x_0
    for step in range(steps):
        x_t = x_t + field(x_t, x_0.new_full((len(x_0),), step / steps)) / steps
    return x_t
