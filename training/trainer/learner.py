"""A model with its optimiser and moving average, and the step that changes them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from ...common.devices import can_compile
from ...common.seeding import digest
from ..loader.batches import Batch
from ..models.cuda_graphs import CudaGraphs, can_replay, map_tensors, send
from ..models.flow_model import FlowModel
from ..ranks import detect_ranks, on_every_rank, sum_over_ranks
from .config import Config, TrainerConfig
from .micro_batches import MicroBatches
from .objective import Draws, draw, loss_sums, loss_weights
from .optimizers import make_optimizers

# A batch up to this size takes longer to launch than to compute. A larger one gains little from a graph.
MOST_REPLAYED_FRAMES = 8192
# Batches for a graph are padded to multiples of these, so that a few dozen shapes serve a whole corpus.
BUCKET_FRAMES, BUCKET_SEMANTIC_FRAMES = 16, 64


@dataclass(frozen=True)
class Drawn:
    """A batch with all that the host has to work out for it."""

    batch: Batch
    on_device: Batch
    draws: Draws | None  # On the device. None for an empty batch.
    # Dropout draws from the global generators. Seeded afresh, they have no state to save.
    dropout_seed: int
    bucket_length: int | None  # What its audio is padded to, if it is replayed.


@dataclass
class LossSums:
    """Sums of losses, with what each is a mean over. They add up over batches, ranks and steps."""

    sums: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> None:
        self.sums.update(sums)
        self.counts.update(counts)

    def over_ranks(self, config: Config) -> "LossSums":
        names = list(loss_weights(config))
        local = [[float(self.sums[name]), self.counts[name]] for name in names]
        sums, counts = (Counter(dict(zip(names, row, strict=True))) for row in sum_over_ranks(local).T.tolist())
        return LossSums(sums, counts)

    def means(self, config: Config) -> dict[str, float]:
        """`loss`, and its parts."""
        weights = loss_weights(config)
        means = {name: self.sums[name] / max(self.counts[name], 1) for name in weights}
        return {"loss": sum(weight * means[name] for name, weight in weights.items()), **means}


class Learner:
    def __init__(self, model: FlowModel, config: Config, device: torch.device, micro_batches: int = 1) -> None:
        self.config, self.device, settings = config, device, config.trainer
        self.model = model.to(device).train()
        self.average = deepcopy(model).eval().requires_grad_(False)
        # The band-split network's time goes to cuDNN's LSTM, which no compiler touches.
        compiles = bool(config.model.backbone and can_compile(device)) if settings.compile is None else settings.compile
        if compiles:
            model.compile_parts()
        if settings.activation_checkpointing:  # Outermost, where it replays dropout's draws.
            for block in model.backbone.blocks:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        self._weights = list(model.learned_weights().values())
        self._averages = list(self.average.learned_weights().values())
        self._optimizers = make_optimizers(model, settings, micro_batches)
        self._world_size = detect_ranks()[1]
        self._objective: nn.Module = _Objective(model, config)
        self._without_sync: Any = nullcontext
        self._replayed = None
        self._uploads = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._micro_batches = MicroBatches(micro_batches, self._objective, self._weights) if micro_batches > 1 else None
        if self._world_size > 1:
            if compiles:  # Each block's gradients arrive on their own, without the compiler's cutting it up.
                torch._dynamo.config.optimize_ddp = False
            self._objective = DistributedDataParallel(self._objective, gradient_as_bucket_view=True)
            self._without_sync = self._objective.no_sync
        elif compiles and can_replay(device) and _is_launch_bound(config):
            self._replayed = CudaGraphs(self._add_gradients, device)
            for weight in self._weights:  # Every graph adds to these very tensors.
                weight.grad = torch.zeros_like(weight)

    def prepare(self, batches: Sequence[Batch], step: int) -> list[Drawn]:
        """The host's part of a step. It reads nothing that a step changes, so another thread may do it ahead."""

        def drawn(batch: Batch) -> Drawn:
            seed, length = self.config.seed, self._bucket_length(batch)
            draws = draw(batch, self.config, seed, step, padded_length=length) if batch.keys else None
            dropout_seed = int(digest(seed, "dropout", step, batch.keys)[:15], 16)
            return Drawn(batch, *self._upload(batch, draws), dropout_seed, length)

        return list(map(drawn, batches))

    def _upload(self, batch: Batch, draws: Draws | None) -> tuple[Batch, Draws | None]:
        """On a stream of its own, beside the step that is running."""
        if self._uploads is None:
            return batch, draws
        with torch.cuda.stream(self._uploads):
            on_device = send((batch, draws), self.device)
        self._uploads.synchronize()
        map_tensors(lambda tensor: tensor.record_stream(torch.cuda.default_stream(self.device)), on_device)
        return on_device

    def step(self, batches: Sequence[Drawn], step: int, rate: float) -> tuple[LossSums, float]:
        """Lowers one mean loss over these batches and the other ranks'. Returns its tally and its gradient's norm.

        If either is not finite, the weights stay as they were and the norm is NaN.
        """
        settings, (sums, counts) = self.config.trainer, self.backward(batches)
        total_norm = nn.utils.get_total_norm([weight.grad for weight in self._weights if weight.grad is not None])
        # The step's one wait. It comes before the update, which then runs while the host starts the next step.
        *totals, norm = torch.cat([sums, total_norm[None]]).tolist()
        (tally := LossSums()).add(dict(zip(loss_weights(self.config), totals, strict=True)), counts)
        tally = tally.over_ranks(self.config)
        if not math.isfinite(norm + sum(tally.sums.values())):
            return tally, math.nan
        if norm > settings.clip_norm:
            nn.utils.clip_grads_with_norm_(self._weights, settings.clip_norm, total_norm)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, 1 - average_decay(step, settings))
        return tally, norm

    def backward(self, batches: Sequence[Drawn]) -> tuple[Tensor, Counter[str]]:
        """Sets the gradients. Returns this rank's sums, in the order of `loss_weights`, and their counts."""
        tally = LossSums()
        for drawn in batches:
            tally.add({}, drawn.draws.counts if drawn.draws else {})
        counts = tally.over_ranks(self.config).counts
        # DDP divides the ranks' gradients by their number.
        shares = [
            weight * self._world_size / max(counts[name], 1) for name, weight in loss_weights(self.config).items()
        ]
        scales, sums = send(torch.tensor(shares), self.device), []
        self.model.zero_grad(set_to_none=self._replayed is None)
        for number, drawn in enumerate(batches, start=1):
            batch, draws = drawn.on_device, drawn.draws
            torch.manual_seed(drawn.dropout_seed)
            with self._without_sync() if number < len(batches) else nullcontext():
                if self._replayed and drawn.bucket_length:
                    sums.append(self._replayed(_padded(batch, drawn.bucket_length), draws, scales))
                elif self._micro_batches and draws:
                    sums.append(self._micro_batches.add_gradients(batch, draws, scales))
                else:
                    sums.append(self._add_gradients(batch, draws, scales))
        return torch.stack(sums).sum(dim=0), tally.counts

    def _add_gradients(self, batch: Batch, draws: Draws | None, scales: Tensor) -> Tensor:
        sums = self._objective(batch, draws)
        sums.backward(scales)
        return sums.detach()

    def _bucket_length(self, batch: Batch) -> int | None:
        assert batch.noisy is not None
        hop = self.config.model.mel.hop
        if self._replayed and 0 < batch.noisy.numel() <= MOST_REPLAYED_FRAMES * hop:
            return batch.noisy.shape[1] + -batch.noisy.shape[1] % (BUCKET_FRAMES * hop)
        return None

    def score(self, model: FlowModel, batches: Iterable[Batch]) -> dict[str, float]:
        """The mean losses over all ranks, without dropout. A sample gets the same noise and time on every call."""

        def add_batches() -> None:
            for batch in batches:
                if batch.keys:
                    draws = draw(batch, self.config, "validation")
                    sums = loss_sums(model, *send((batch, draws), self.device), self.config)
                    tally.add(sums, draws.counts)

        tally, was_training = LossSums(), model.training
        model.eval()
        with torch.no_grad():
            on_every_rank(add_batches)
        model.train(was_training)
        return tally.over_ranks(self.config).means(self.config)

    def tensors(self) -> dict[str, Tensor]:
        tensors = {**self.model.state_dict(prefix="model."), **self.average.state_dict(prefix="average.")}
        states = {weight: state for optimizer in self._optimizers for weight, state in optimizer.state.items()}
        for name, weight in self.model.named_parameters():
            tensors |= {f"optimizer.{name}.{key}": value for key, value in states.get(weight, {}).items()}
        return tensors

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.model.load_state_dict(under("model."))
        self.average.load_state_dict(under("average."))
        states = {weight: under(f"optimizer.{name}.") for name, weight in self.model.named_parameters()}
        for optimizer in self._optimizers:
            moments = [states[weight] for weight in optimizer.param_groups[0]["params"]]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(enumerate(moments))})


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

    def forward(self, batch: Batch, draws: Draws | None) -> Tensor:
        names = loss_weights(self.config)
        if draws is None:  # A rank with an empty batch must still join the reduction of every gradient.
            return 0 * torch.stack([parameter.sum() for parameter in self.model.parameters()]).sum().repeat(len(names))
        sums = loss_sums(self.model, batch, draws, self.config)
        return torch.stack([sums[name] for name in names])


def _is_launch_bound(config: Config) -> bool:
    mel, settings = config.model.mel, config.trainer
    frames = settings.batch_seconds * mel.sample_rate / mel.hop
    return frames <= MOST_REPLAYED_FRAMES and not settings.activation_checkpointing


def _padded(batch: Batch, length: int) -> Batch:
    assert batch.noisy is not None and batch.clean is not None
    noisy, clean = (F.pad(audio, (0, length - audio.shape[1])) for audio in (batch.noisy, batch.clean))
    if (semantic := batch.semantic) is not None:
        semantic = F.pad(semantic, (0, 0, 0, -semantic.shape[1] % BUCKET_SEMANTIC_FRAMES))
    return replace(batch, noisy=noisy, clean=clean, semantic=semantic)
