"""Times the trainer's step on a full-size model, beside the same forward pass, backward pass and AdamW written plainly.

    python benchmarks/training_step.py [CONFIG] [--device D] [--steps N] [--peak-tflops X] [--set KEY=VALUE ...]

The batch is made up, and fills the config's batch_seconds. The trainer's step also clips the gradient, checks that it
is finite and averages the weights. On a GPU, the exit status is 1 if it reaches under 40% of the peak bfloat16 FLOPs.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from copy import deepcopy

import torch

from noisemill.training.batches import Batch
from noisemill.training.config import Config, load_config
from noisemill.training.devices import choose_device
from noisemill.training.learner import Learner
from noisemill.training.models.flow_model import FlowModel
from noisemill.training.objective import draw, loss_sums, loss_weights

WIDTHS, SEMANTIC_RATE, CLIP_SECONDS = {"semantic": 4096, "speaker": 192}, 25, 8
# Dense bfloat16, as NVIDIA specifies it. The first entry that is part of the device's name applies.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
AIM = 0.4


def made_up_batch(config: Config) -> Batch:
    size = max(int(config.trainer.batch_seconds // CLIP_SECONDS), 1)
    seconds = config.trainer.batch_seconds / size
    samples, frames = int(seconds * config.model.mel.sample_rate), int(seconds * SEMANTIC_RATE)
    return Batch(
        keys=[str(row) for row in range(size)],
        lengths=torch.full((size,), samples),
        noisy=0.1 * torch.randn(size, samples),
        clean=0.05 * torch.randn(size, samples),
        semantic=torch.randn(size, frames, WIDTHS["semantic"]).half(),
        semantic_lengths=torch.full((size,), frames),
        speaker=torch.randn(size, WIDTHS["speaker"]),
        positives=torch.randn(size, 2, WIDTHS["speaker"]),
        negatives=torch.randn(size, 8, WIDTHS["speaker"]),
    )


def model_flops(config: Config, batch: Batch) -> float:
    """The blocks' matrix products, forward and backward. The other layers and any recomputation are not counted."""
    dit, frames = config.model.backbone, int(batch.lengths[0]) // config.model.mel.hop
    per_frame = 4 * dit.width**2 + 2 * dit.width * dit.feed_forward + 2 * frames * dit.width
    return 3 * 2 * per_frame * dit.layers * frames * len(batch.keys)


def plain_step(model: FlowModel, config: Config, batch: Batch, device: torch.device) -> Callable[[int], float]:
    optimizer = torch.optim.AdamW(model.to(device).parameters(), config.trainer.learning_rate, fused=True)

    def step(number: int) -> float:
        draws = draw(batch, config, config.seed, number)
        sums = loss_sums(model, batch.to(device), draws, config)
        loss = torch.stack([own * sums[name] / draws.counts[name] for name, own in loss_weights(config).items()]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", nargs="?", default="ss-fmse")
    parser.add_argument("--device")
    parser.add_argument("--steps", type=int, help="timed steps; default 2 on a CPU and 30 on a GPU")
    parser.add_argument("--peak-tflops", type=float, help="for a GPU that this script does not know")
    parser.add_argument("--set", action="append", default=[], help="override a key of the config")
    arguments = parser.parse_args()
    config, device = load_config(arguments.config, arguments.set), choose_device(arguments.device)
    is_gpu = device.type == "cuda"

    torch.manual_seed(0)
    model, batch = FlowModel(config.model, WIDTHS), made_up_batch(config)
    batch = batch.pin_memory() if is_gpu else batch
    plain, learner = plain_step(deepcopy(model), config, batch, device), Learner(model, config, device)
    sides: dict[str, Callable[[int], float]] = {
        "plain loop": plain,
        "trainer": lambda number: learner.step([batch], number, config.trainer.learning_rate)[0].means(config)["loss"],
    }
    # The blocks start switched off, so dropout does not reach the first loss.
    first = [step(1) for step in sides.values()]
    if not math.isclose(first[0], first[1], rel_tol=1e-3):
        sys.exit(f"The two steps disagree: their first losses are {first}.")
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(2, 2 + (arguments.steps or (30 if is_gpu else 2))):
        for name, step in sides.items():
            started = time.perf_counter()
            step(number)
            if is_gpu:
                torch.cuda.synchronize(device)
            seconds[name].append(time.perf_counter() - started)

    frames, flops = int(batch.lengths.sum()) // config.model.mel.hop, model_flops(config, batch)
    hardware = torch.cuda.get_device_name(device) if is_gpu else f"a CPU with {torch.get_num_threads()} thread(s)"
    print(f"{sum(own.numel() for own in model.parameters()):,} parameters, {frames:,} frames a step, on {hardware}")
    medians = {name: statistics.median(own) for name, own in seconds.items()}
    for name, median in medians.items():
        print(f"{name:12}{frames / median:10,.0f} frames/s{flops / median / 1e12:10.3f} TFLOP/s")
    print(f"The trainer runs at {medians['plain loop'] / medians['trainer']:.2f} times the plain loop's speed.")
    if is_gpu:
        peak = arguments.peak_tflops or next((own for name, own in PEAK_TFLOPS.items() if name in hardware), None)
        if peak is None:
            sys.exit(f"Give --peak-tflops for the {hardware}.")
        print(f"That is {(share := flops / medians['trainer'] / 1e12 / peak):.1%} of the peak of {peak} TFLOP/s.")
        if share < AIM:
            sys.exit(f"Below the aim of {AIM:.0%}. Try --set trainer.compile=true and a larger trainer.batch_seconds.")


if __name__ == "__main__":
    main()
