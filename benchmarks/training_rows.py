"""The rows of gpu.py for training. The targets are for the default settings, on batches that they have not met."""

from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from copy import deepcopy
from dataclasses import replace
from itertools import chain, count, repeat
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from made_up_dataset import RATE, write_dataset
from random_models import NARROW, TOLERANCE, compiler, embedding_widths, random_model, seconds

from noisemill.training.loader.batches import Batch
from noisemill.training.models.attention import PackedAttention
from noisemill.training.models.cuda_graphs import send
from noisemill.training.models.flow_model import FlowModel
from noisemill.training.trainer.config import Config, load_config
from noisemill.training.trainer.feeding import feed
from noisemill.training.trainer.job import Job
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.objective import draw, loss_sums, loss_weights

SHARE_OF_PEAK = 0.35
# The plain loop has the same cuDNN kernels for `best`, and is spared Muon.
SPEED_UPS = {"ss-fmse": 2, "best": 0.9}
# To warm up with, and then as many to time. They are the first of an epoch, so no sample comes twice.
STEPS = {"ss-fmse": 100, "best": 20, "large": 12}
SAMPLES = 2250
# Dense bfloat16, as NVIDIA specifies it. The first entry that is part of the device's name applies.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
LEARNING_RATE = 1e-5

Step = Callable[[int], Batch]


def step_speed(name: str, most_frames: int, device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """Beside a loop of AdamW that neither clips nor averages, fed by the same loader."""
    job, steps = made_up_job(name, most_frames, tiny, scratch), 1 if tiny else STEPS[name]
    model = random_model(job.config, embedding_widths(tiny))
    batches = chain.from_iterable(repeat(job.loader("train", pin_memory=True)))
    plain = plain_loop(deepcopy(model).to(device), job.config, batches)
    timings = {"plain": _time_steps(lambda number: plain(number)[0], steps, job.config, device)}
    with compiler(tiny):
        timings |= {path: _time_trainer(job, model, device, compiles, steps) for path, compiles in _paths(tiny).items()}
        error = _gradient_error(job, tiny, device)
    speed_up = timings["default"]["frames_per_second"] / timings["plain"]["frames_per_second"]
    verdict = {"agrees": error < TOLERANCE[device.type], "meets_target": speed_up >= SPEED_UPS[name]}
    return {**timings, "speed_up": speed_up, "gradient_error": error, **verdict}


def large_step(device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """Both models on batches of up to 32,000 frames."""
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    peak = next((tflops for name, tflops in PEAK_TFLOPS.items() if name in card), np.inf)
    figures: dict[str, Any] = {}
    with compiler(tiny):
        for name in ("ss-fmse", "hfmse"):
            job = made_up_job(name, 32_000, tiny, scratch)
            model, steps = random_model(job.config, embedding_widths(tiny)), 1 if tiny else STEPS["large"]
            figures[name] = {
                path: _time_trainer(job, model, device, compiles, steps) for path, compiles in _paths(tiny).items()
            }
        error = _gradient_error(made_up_job("hfmse", 2048, tiny, scratch), tiny, device)
    shares = {name: timings["default"]["tflops"] / peak for name, timings in figures.items()}
    verdict = {"agrees": error < TOLERANCE[device.type], "meets_target": min(shares.values()) >= SHARE_OF_PEAK}
    return {**figures, "share_of_peak": shares, "gradient_error": error, **verdict}


def made_up_job(name: str, frames: int, tiny: bool, scratch: Path, samples: int = SAMPLES) -> Job:
    """On made-up samples of 1 to 12 s. A frame costs the model the same at any rate, so both models share them."""
    if not (data := scratch / "training-data").exists():
        width = embedding_widths(tiny)["semantic"]
        write_dataset(Path(mkdtemp(dir=scratch)), 6 if tiny else samples, width).rename(data)
    overrides = [f"model.mel.sample_rate={RATE}", "trainer.batch_samples=null", "trainer.loader_workers=6"]
    overrides += [f"trainer.batch_seconds={12 if tiny else frames * 256 / RATE}", "data.remix=false", "data.mix=null"]
    return Job(load_config(name, [*overrides, *(NARROW[name] if tiny else [])]), data, scratch / "no-run")


def plain_loop(model: FlowModel, config: Config, batches: Iterator[Batch]) -> Callable[[int], tuple[Batch, float]]:
    """A step gives its batch and its loss."""
    optimizer, device = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True), model.mel.window.device

    def step(number: int) -> tuple[Batch, float]:
        draws = draw(batch := next(batches), config, config.seed, number)
        sums, weights = loss_sums(model, *send((batch, draws), device), config), loss_weights(config)
        loss = torch.stack([weight * sums[name] / draws.counts[name] for name, weight in weights.items()]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return batch, loss.item()

    return step


def _paths(tiny: bool) -> dict[str, bool | None]:
    """The values of `trainer.compile`. A CPU does not compile by default, so a tiny run asks for it."""
    return {"default": tiny or None, "not_compiled": False}


def _learner(model: FlowModel, config: Config, device: torch.device, compiles: bool | None) -> Learner:
    return Learner(deepcopy(model), replace(config, trainer=replace(config.trainer, compile=compiles)), device)


def _time_trainer(job: Job, model: FlowModel, device: torch.device, compiles: bool | None, steps: int) -> Any:
    learner = _learner(model, job.config, device, compiles)
    with closing(feed(job.loader("train", pin_memory=True), learner, range(1, 10**6))) as fed:

        def step(number: int) -> Batch:
            (drawn,), _ = next(fed)
            if not np.isfinite(learner.step([drawn], number, LEARNING_RATE)[1]):
                raise RuntimeError(f"Step {number} was not finite, and so skipped its update.")
            return drawn.batch

        return _time_steps(step, steps, job.config, device)


def _time_steps(step: Step, steps: int, config: Config, device: torch.device) -> dict[str, float]:
    """The FLOPs are those of the blocks' matrix products on real frames, forward and backward: no other layer's."""
    numbers, frames = count(1), list[np.ndarray]()

    def take_steps() -> None:
        frames.extend(config.model.mel.num_frames(step(next(numbers)).lengths).double().numpy() for _ in range(steps))

    warm_up_s, timed_s = seconds(take_steps, device), seconds(take_steps, device)
    shapes, timed = [(len(batch), batch.max()) for batch in frames], np.concatenate(frames[steps:])
    figures = {
        "warm_up_s": warm_up_s,
        "frames_per_second": timed.sum() / timed_s,
        "share_of_new_shapes": (len(set(shapes)) - len(set(shapes[:steps]))) / steps,
    }
    if dit := config.model.backbone:
        per_frame = 4 * dit.width**2 + 2 * dit.width * dit.feed_forward + 2 * timed * dit.width
        figures["tflops"] = 3 * 2 * dit.layers * (per_frame * timed).sum() / timed_s / 1e12
    return figures


def _gradient_error(job: Job, tiny: bool, device: torch.device) -> float:
    """Of `compile` against torch's plain layers and masked attention, without dropout, whose draws differ."""
    config = job.config
    if dit := config.model.backbone:
        config = replace(config, model=replace(config.model, backbone=replace(dit, dropout=0)))
    model, gradients = random_model(config, embedding_widths(tiny)), []
    batch = max(job.loader("train").head(8), key=lambda batch: len(batch.keys))
    assert batch.noisy is not None and batch.clean is not None
    other = replace(batch, noisy=batch.noisy + batch.clean)  # The last pass replays its graph on other data.
    for compiles in (False, True):
        learner = _learner(model, config, device, compiles)
        with nullcontext() if compiles else patch.object(PackedAttention, "suits", return_value=False):
            for step, given in enumerate([batch, batch, other], start=1):
                learner.backward(learner.prepare([given], step))
        weights = learner.model.learned_weights().values()
        gradients.append(torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None]))
    return float((gradients[1] - gradients[0]).norm() / gradients[0].norm())
