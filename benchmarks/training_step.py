"""Times the trainer's step on a CPU, beside the same forward pass, backward pass and AdamW written plainly.

    python benchmarks/training_step.py [CONFIG] [--frames N] [--steps N]

The batch is made up. The trainer's step also clips the gradient, checks that it is finite and averages the weights.
For a GPU, see gpu.py.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from copy import deepcopy
from itertools import repeat
from pathlib import Path

import torch
from random_models import embedding_widths, random_model
from training_rows import LEARNING_RATE, made_up_job, plain_loop

from noisemill.training.trainer.learner import Learner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?", default="ss-fmse")
    parser.add_argument("--frames", type=int, default=2048, help="the most in the batch")
    parser.add_argument("--steps", type=int, default=2, help="timed steps")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = made_up_job(arguments.config, arguments.frames, False, Path(scratch), samples=40)
        batch = max(job.loader("train"), key=lambda batch: int(batch.lengths.sum()))
    config, model = job.config, random_model(job.config, embedding_widths(False))
    plain, learner = plain_loop(deepcopy(model), config, repeat(batch)), Learner(model, config, torch.device("cpu"))

    def trainer(number: int) -> float:
        return learner.step(learner.prepare([batch], number), number, LEARNING_RATE)[0].means(config)["loss"]

    sides: dict[str, Callable[[int], float]] = {"plain loop": lambda number: plain(number)[1], "trainer": trainer}
    torch.manual_seed(learner.prepare([batch], 1)[0].dropout_seed)
    if not math.isclose(*(first := [step(1) for step in sides.values()]), rel_tol=1e-3):
        sys.exit(f"The two steps disagree: their first losses are {first}.")
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(2, 2 + arguments.steps):
        for name, step in sides.items():
            started = time.perf_counter()
            step(number)
            seconds[name].append(time.perf_counter() - started)

    frames, parameters = int(batch.lengths.sum()) // config.model.mel.hop, sum(map(torch.numel, model.parameters()))
    print(f"{parameters:,} parameters, {frames:,} frames a step, on a CPU with {torch.get_num_threads()} thread(s)")
    for name, steps_s in seconds.items():
        print(f"{name:12}{frames / statistics.median(steps_s):10,.0f} frames/s")


if __name__ == "__main__":
    main()
