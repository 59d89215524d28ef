"""Conditional flow matching on the straight path from Gaussian noise x_0 to the clean mel x_1."""

from collections.abc import Callable

import torch
from torch import Tensor

# (x_t, t) to the velocity. x_t is (batch, frames, bands); t is (batch,), or (1,) if all share it.
Field = Callable[[Tensor, Tensor], Tensor]


def flow_loss(field: Field, x_0: Tensor, x_1: Tensor, t: Tensor, is_scored: Tensor) -> Tensor:
    """The mean square error of the predicted x_1 - x_0, over the scored frames."""
    x_t = torch.lerp(x_0, x_1, t[:, None, None])
    error = (field(x_t, t) - (x_1 - x_0)).square().mean(dim=-1)
    return error.where(is_scored, 0).sum() / is_scored.sum()


def gaussian_velocity(x_t: Tensor, t: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The expected x_1 - x_0 at x_t, if x_1 is Gaussian with this mean and variance."""
    t = t[:, None, None]
    slope = (t * variance - (1 - t)) / (t**2 * variance + (1 - t) ** 2)
    return mean + slope * (x_t - t * mean)


def solve_euler(field: Field, x_0: Tensor, steps: int) -> Tensor:
    """First order, with one evaluation of the field per step."""
    x_t = x_0
    for step in range(steps):
        x_t = x_t + field(x_t, x_0.new_full((1,), step / steps)) / steps
    return x_t


def solve_midpoint(field: Field, x_0: Tensor, steps: int) -> Tensor:
    """Second order, with two evaluations per step."""
    x_t = x_0
    for step in range(steps):
        halfway = x_t + field(x_t, x_0.new_full((1,), step / steps)) / (2 * steps)
        x_t = x_t + field(halfway, x_0.new_full((1,), (step + 0.5) / steps)) / steps
    return x_t


SOLVERS = {"euler": solve_euler, "midpoint": solve_midpoint}
