"""What turns gradients into updates: AdamW, and for hidden matrices Muon."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from ..models.flow_model import FlowModel
from ..models.precision import mixed_precision
from .config import TrainerConfig

MOMENTUM = 0.9
# Jordan's quintic, which takes every singular value to about 1 in five rounds.
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5
ADAMW_RMS = 0.2  # Of a usual update. Muon's are scaled to it, so that one learning rate serves both.


def make_optimizers(model: FlowModel, settings: TrainerConfig, threads: int = 1) -> list[Optimizer]:
    """Each weight belongs to one."""
    uses_muon, last = settings.optimizer == "muon", model.backbone.output.weight
    weights = model.learned_weights().values()
    matrices = {weight: None for weight in weights if uses_muon and weight.ndim > 1 and weight is not last}
    others = [weight for weight in weights if weight not in matrices]
    adamw = AdamW(others, settings.learning_rate, settings.betas, weight_decay=settings.weight_decay, fused=True)
    rates = settings.learning_rate, settings.weight_decay
    return [adamw, Muon(matrices, *rates, settings.cpu_bfloat16, threads)] if matrices else [adamw]


class Muon(Optimizer):
    """Nesterov momentum, made orthogonal.

    torch's own takes no convolution, and always works in bfloat16, which most CPUs emulate at the cost of many steps.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        learning_rate: float,
        weight_decay: float,
        cpu_bfloat16: bool = False,
        threads: int = 1,
    ) -> None:
        """`threads` share the shapes, since the matrices are too small for torch to share among cores."""
        super().__init__(weights, {"lr": learning_rate, "weight_decay": weight_decay})
        self._cpu_bfloat16 = cpu_bfloat16
        self._map = ThreadPoolExecutor(threads, "muon").map if threads > 1 else map

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,), by_shape = self.param_groups, defaultdict(list)
        for weight in group["params"]:
            if "momentum" not in (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, MOMENTUM).flatten(1)))
        stacks = (torch.stack([direction for _, direction in pairs]) for pairs in by_shape.values())
        for pairs, updates in zip(by_shape.values(), self._map(self._updates, stacks), strict=True):
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape_as(weight), alpha=group["lr"] * ADAMW_RMS * max(update.shape) ** 0.5)

    def _updates(self, directions: Tensor) -> Tensor:
        with mixed_precision(directions.device, self._cpu_bfloat16):
            return _orthogonal(directions)


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ROUNDS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
