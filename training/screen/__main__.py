"""Trains the screen's network on fresh mixtures of CORPUS, which holds speech/<speaker>/ and noise/<category>/."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ...common.seeding import generator
from ..trainer.optimizers import Muon
from .examples import Batch, Mixer
from .network import ScreenNetwork, losses
from .sources import pick

# Each round mixes fresh batches, and trains on the latest few rounds'. Mixing a batch costs about as much as a step.
ROUNDS, BATCHES_PER_ROUND, STEPS_PER_ROUND, KEPT_ROUNDS = 64, 140, 400, 20
VOICES_PER_ROUND, VALIDATION_VOICES, VALIDATION_BATCHES = 80, 200, 60


def _joined(batches: Sequence[Batch], rng: np.random.Generator) -> Batch:
    """Two of one length, drawn afresh for each step."""
    first = pick(batches, rng)
    alike = [batch for batch in batches if batch.powers.shape == first.powers.shape]
    return Batch(*map(np.concatenate, zip(first, pick(alike, rng), strict=True)))


def train(corpus: Path, rounds: int) -> ScreenNetwork:
    torch.manual_seed(0)
    network, rng = ScreenNetwork(), generator("screen", "training")
    mixer = Mixer(corpus, "validation", VALIDATION_VOICES, generator("screen", "validation"))
    validation = [mixer.batch() for _ in range(VALIDATION_BATCHES)]
    mixer = Mixer(corpus, "training", VOICES_PER_ROUND * rounds, rng)
    matrices = {name: value for name, value in network.named_parameters() if value.ndim == 2 and "head" not in name}
    optimisers = (
        Muon(matrices.values(), 3e-3, weight_decay=0.05, cpu_bfloat16=True),
        torch.optim.Adam([value for name, value in network.named_parameters() if name not in matrices], 3e-3),
    )
    steps = rounds * STEPS_PER_ROUND
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 50, 1 - step / steps))
        for optimiser in optimisers
    ]
    batches: list[Batch] = []
    for number in range(rounds):
        batches = batches[-(KEPT_ROUNDS - 1) * BATCHES_PER_ROUND :] + [mixer.batch() for _ in range(BATCHES_PER_ROUND)]
        for _ in range(STEPS_PER_ROUND):
            network.zero_grad()
            torch.stack([*losses(network, _joined(batches, rng)).values()]).sum().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 2, error_if_nonfinite=True)
            for optimiser, schedule in zip(optimisers, schedules, strict=True):
                optimiser.step()
                schedule.step()
        with torch.no_grad():
            scores = [losses(network, batch) for batch in validation]
        means = ", ".join(f"{name} {np.mean([score[name] for score in scores]):.3f}" for name in scores[0])
        print(f"Round {number + 1} of {rounds}, at {time.process_time():.0f} s. Validation: {means}", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser("python -m noisemill.training.screen", description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path, help="The file of weights to write.")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    given = parser.parse_args()
    torch.set_num_threads(1)  # More would change the order of sums, and so the weights.
    with threadpool_limits(1):
        arrays: dict[str, Any] = train(given.corpus, given.rounds).arrays()
    np.savez_compressed(given.out, **arrays)


if __name__ == "__main__":
    main()
