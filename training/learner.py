"""A model with its optimiser and moving average, and the step that changes them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from ..recipes.seeding import digest
from .batches import Batch
from .config import Config, TrainerConfig
from .models.flow_model import FlowModel
from .objective import Draws, draw, loss_sums, loss_weights
from .ranks import detect_ranks, on_every_rank, sum_over_ranks


@dataclass
class Tally:
    """Sums of losses, with what each is a mean over. Tallies add up over batches, ranks and steps."""

    sums: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> None:
        self.sums.update(sums)
        self.counts.update(counts)

    def over_ranks(self, config: Config) -> "Tally":
        names = list(loss_weights(config))
        own = [[float(self.sums[name]), self.counts[name]] for name in names]
        sums, counts = (Counter(dict(zip(names, row, strict=True))) for row in sum_over_ranks(own).T.tolist())
        return Tally(sums, counts)

    def means(self, config: Config) -> dict[str, float]:
        """`loss`, and its parts."""
        weights = loss_weights(config)
        means = {name: self.sums[name] / max(self.counts[name], 1) for name in weights}
        return {"loss": sum(weight * means[name] for name, weight in weights.items()), **means}


class Learner:
    def __init__(self, model: FlowModel, config: Config, device: torch.device) -> None:
        self.config, self.device, settings = config, device, config.trainer
        self.model = model.to(device).train()
        self.average = deepcopy(model).eval().requires_grad_(False)
        # The blocks' methods are wrapped, and not the blocks, so that the weights keep their names.
        for block in model.backbone.blocks:
            if settings.compile:
                block.forward = torch.compile(block.forward, dynamic=True)
            if settings.activation_checkpointing:  # Outermost, where it replays dropout's draws.
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        self.optimizer = torch.optim.AdamW(
            model.parameters(), settings.learning_rate, settings.betas, weight_decay=settings.weight_decay, fused=True
        )
        self._world_size = detect_ranks()[1]
        self._objective: nn.Module = _Objective(model, config)
        self._without_sync: Any = nullcontext
        if self._world_size > 1:
            self._objective = DistributedDataParallel(self._objective, gradient_as_bucket_view=True)
            self._without_sync = self._objective.no_sync

    def step(self, batches: Sequence[Batch], step: int, rate: float) -> tuple[Tally, float]:
        """Lowers one mean loss over these batches and the other ranks'. Returns its tally and its gradient's norm.

        If either is not finite, the weights stay as they were and the norm is NaN.
        """
        tally = self.backward(batches, step)
        norm = float(nn.utils.clip_grad_norm_(self.model.parameters(), self.config.trainer.clip_norm))
        if not math.isfinite(norm + sum(tally.sums.values())):
            return tally, math.nan
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self._update_average(step)
        return tally, norm

    def backward(self, batches: Sequence[Batch], step: int) -> Tally:
        seed, tally = self.config.seed, Tally()
        all_draws = [draw(batch, self.config, seed, step) if batch.keys else None for batch in batches]
        for draws in all_draws:
            tally.add({}, draws.counts if draws else {})
        counts = tally.over_ranks(self.config).counts
        # DDP divides the ranks' gradients by their number.
        scales = {
            name: own * self._world_size / max(counts[name], 1) for name, own in loss_weights(self.config).items()
        }
        self.optimizer.zero_grad()
        for number, (batch, draws) in enumerate(zip(batches, all_draws, strict=True), start=1):
            # Dropout draws from the global generators. Seeded afresh, they have no state to save.
            torch.manual_seed(int(digest(seed, "dropout", step, batch.keys)[:15], 16))
            with self._without_sync() if number < len(batches) else nullcontext():
                sums = self._objective(batch.to(self.device), draws)
                torch.stack([scale * sums[name] for name, scale in scales.items()]).sum().backward()
            tally.add({name: total.detach() for name, total in sums.items()}, {})
        return tally.over_ranks(self.config)

    def score(self, model: FlowModel, batches: Iterable[Batch]) -> dict[str, float]:
        """The mean losses over all ranks, without dropout. A sample gets the same noise and time on every call."""

        def add_batches() -> None:
            for batch in batches:
                if batch.keys:
                    draws = draw(batch, self.config, "validation")
                    tally.add(loss_sums(model, batch.to(self.device), draws, self.config), draws.counts)

        tally, was_training = Tally(), model.training
        model.eval()
        with torch.no_grad():
            on_every_rank(add_batches)
        model.train(was_training)
        return tally.over_ranks(self.config).means(self.config)

    def tensors(self) -> dict[str, Tensor]:
        tensors = {**self.model.state_dict(prefix="model."), **self.average.state_dict(prefix="average.")}
        for name, parameter in self.model.named_parameters():
            tensors |= {f"optimizer.{name}.{key}": value for key, value in self.optimizer.state[parameter].items()}
        return tensors

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.model.load_state_dict(under("model."))
        self.average.load_state_dict(under("average."))
        moments = [under(f"optimizer.{name}.") for name, _ in self.model.named_parameters()]
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": dict(enumerate(moments))})

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        share = 1 - average_decay(step, self.config.trainer)
        torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), share)
        for kept, latest in zip(self.average.buffers(), self.model.buffers(), strict=True):
            kept.copy_(latest)


def learning_rate(step: int, total_steps: int, settings: TrainerConfig) -> float:
    """Linear warm-up, then linear decay. Steps count from 1."""
    if step <= settings.warmup_steps:
        return settings.learning_rate * step / settings.warmup_steps
    return settings.learning_rate * (total_steps - step + 1) / (total_steps - settings.warmup_steps)


def average_decay(step: int, settings: TrainerConfig) -> float:
    """The average spans at most about the last tenth of the steps so far, so a short run is not held back."""
    return min(settings.average_decay, (step - 1) / (step + 9))


class _Objective(nn.Module):
    """The losses as one forward pass, which is what DDP wraps."""

    def __init__(self, model: FlowModel, config: Config) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, batch: Batch, draws: Draws | None) -> dict[str, Tensor]:
        if draws is not None:
            return loss_sums(self.model, batch, draws, self.config)
        # A rank with an empty batch must still join the reduction of every gradient.
        zero = 0 * torch.stack([parameter.sum() for parameter in self.model.parameters()]).sum()
        return dict.fromkeys(loss_weights(self.config), zero)
