"""Conditional flow matching on the straight path from Gaussian noise x_0 to the clean mel x_1."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# From (times,) to the velocity at each, as a function of x_t, (batch, frames, bands). A solver names all its times at
# once, so that what depends on t alone is computed together, outside its loop.
Field = Callable[[Tensor], Sequence[Callable[[Tensor], Tensor]]]
Velocity = Callable[[Tensor, Tensor], Tensor]  # Of x_t and t, which is (batch,), or (1,) if all share it.
MEAN_UNTIL = 0.25  # The time at which `estimate_mean` leaves its paths.


def flow_loss(velocity: Velocity, x_0: Tensor, x_1: Tensor, t: Tensor, is_scored: Tensor) -> Tensor:
    """The mean square error of the predicted x_1 - x_0, over the scored frames."""
    x_t = torch.lerp(x_0, x_1, t[:, None, None])
    error = (velocity(x_t, t) - (x_1 - x_0)).square().mean(dim=-1)
    return error.where(is_scored, 0).sum() / is_scored.sum()


def gaussian_velocity(x_t: Tensor, t: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The expected x_1 - x_0 at x_t, if x_1 is Gaussian with this mean and variance."""
    t = t[:, None, None]
    slope = (t * variance - (1 - t)) / (t**2 * variance + (1 - t) ** 2)
    return mean + slope * (x_t - t * mean)


def solve_euler(field: Field, x_0: Tensor, steps: int) -> Tensor:
    """First order, with one evaluation of the field per step."""
    x_t = x_0
    for velocity in field(_times(steps, x_0)):
        x_t = x_t.add(velocity(x_t), alpha=1 / steps)
    return x_t


def solve_midpoint(field: Field, x_0: Tensor, steps: int) -> Tensor:
    """Second order, with two evaluations per step."""
    x_t, velocities = x_0, field(_times(2 * steps, x_0))
    for at_start, halfway in zip(velocities[::2], velocities[1::2], strict=True):
        x_t = x_t.add(halfway(x_t.add(at_start(x_t), alpha=0.5 / steps)), alpha=1 / steps)
    return x_t


def estimate_mean(field: Field, x_0: Tensor, steps: int) -> Tensor:
    """The mean of the estimates of x_1 along the starts of two Euler paths, from x_0 and from -x_0.

    A path from 0 lacks the noise that every x_t of training has, and there a network lets noise back into its estimate.
    These paths keep theirs, and the mean cancels it. Later on, an estimate is mostly the path's own sample.
    """
    times = MEAN_UNTIL * _times(steps, x_0)
    velocities, total = field(times), torch.zeros_like(x_0)
    for x_t in (x_0, -x_0):
        for t, velocity in zip(times, velocities, strict=True):
            v = velocity(x_t)
            total, x_t = total + x_t + (1 - t) * v, x_t.add(v, alpha=MEAN_UNTIL / steps)
    return total / (2 * steps)


def _times(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device) / count


SOLVERS = {"euler": solve_euler, "midpoint": solve_midpoint, "mean": estimate_mean}
