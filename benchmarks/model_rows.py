"""The rows of gpu.py for training and enhancement.

Each measures the default path and the one that `compile` turns on, and checks that they agree. A target is met if
either reaches it, and `met_by` says which do.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count, cycle
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import soundfile
import torch
from loader_speed import write_dataset
from random_checkpoints import RATE, make_clips, write_encoders
from rich.progress import Progress
from stock_encoders import largest_error, stock_campplus, stock_qwen2_audio

from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.recipes.embeddings import Embeddings
from noisemill.training.enhancer.files import enhance_files, pair_outputs
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.loader.batches import Batch
from noisemill.training.models.flow_model import FlowModel
from noisemill.training.models.replay import send
from noisemill.training.trainer.checkpoint import RunInfo, save_checkpoint
from noisemill.training.trainer.config import Config, load_config
from noisemill.training.trainer.feeding import feed
from noisemill.training.trainer.job import Job
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.objective import draw, loss_sums, loss_weights

SHARE_OF_PEAK, REAL_TIME_FACTOR = 0.35, 0.01
# The plain loop has the same cuDNN kernels for `best`, and is spared Muon.
SPEED_UPS = {"ss-fmse": 2, "best": 0.9}
# Dense bfloat16, as NVIDIA specifies it. The first entry that is part of the device's name applies.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
# Relative error. On a GPU both sides compute in bfloat16, and round in other places.
TOLERANCE = {"cpu": 1e-3, "cuda": 0.05}
STOCK_TOLERANCE = 0.08  # Qwen2-Audio runs in bfloat16 everywhere.
PATHS = {"default": False, "compile": True}
TINY = ["model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32, position_kernel: 3}"]
TINY_BEST = ["model.band_split={layers: 1, width: 16, group_bands: 16}", "model.listener={model_width: 64, layers: 1}"]
RATE_OF_LEARNING = 1e-5


def step_speed(name: str, most_frames: int, device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """Beside a loop of AdamW that neither clips nor averages."""
    job = made_up_job(name, most_frames, tiny, scratch)
    batches = list(job.loader("train", pin_memory=True).head(2 if tiny else 8))
    model, rounds = random_model(job.config, embedding_widths(tiny)), 1 if tiny else 6
    frames = rounds * sum(_frames(batch, job.config).sum() for batch in batches)

    def frames_per_second(step: Callable[[int], object]) -> float:
        numbers = count(1)
        _seconds(lambda: [step(next(numbers)) for _ in 2 * batches], device)  # Each shape is compiled, then captured.
        return frames / _seconds(lambda: [step(next(numbers)) for _ in rounds * batches], device)

    plain = frames_per_second(plain_loop(deepcopy(model).to(device), job.config, cycle(batches)))
    speed_ups = {}
    with _compiler(tiny):
        for path, compiles in PATHS.items():
            learner = _learner(model, job.config, device, compiles)
            with closing(feed(_Repeating(batches), learner, range(1, 10**6))) as steps:  # type: ignore[arg-type]
                speed_ups[path] = frames_per_second(partial(_take_step, learner, steps)) / plain
        error = _gradient_error(job, tiny, device)
    figures = {"plain_frames_per_second": plain, "speed_up": speed_ups, "gradient_error": error}
    reached = {path: own >= SPEED_UPS[name] for path, own in speed_ups.items()}
    return figures | _verdict(reached, error < TOLERANCE[device.type])


def large_step(device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """Both models on batches of up to 32,000 frames, read and decoded from shards as in a run."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    peak = next((own for card, own in PEAK_TFLOPS.items() if card in name), None)
    tflops: dict[str, dict[str, float]] = {path: {} for path in PATHS}
    with _compiler(tiny):
        for config in ("ss-fmse", "hfmse"):
            job = made_up_job(config, 32_000, tiny, scratch)
            model = random_model(job.config, embedding_widths(tiny))
            for path, compiles in PATHS.items():
                tflops[path][config] = _fed_tflops(job, _learner(model, job.config, device, compiles))
        error = _gradient_error(made_up_job("hfmse", 2048, tiny, scratch), tiny, device)
    shares = {path: {config: own / peak for config, own in each.items()} for path, each in tflops.items() if peak}
    figures = {"tflops": tflops, "peak_tflops": peak, "share_of_peak": shares, "gradient_error": error}
    reached = {path: min(own.values()) >= SHARE_OF_PEAK for path, own in shares.items()}
    return figures | _verdict(reached, error < TOLERANCE[device.type])


def enhance(name: str, device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """With the config's own steps. Any encoders are included, and compared with their libraries' own."""
    config = load_config(name, [*_narrow(name), "sampling.steps=2"] if tiny else [])
    encoders, run = write_encoders(scratch, tiny, device) if config.model.embeddings else {}, Path(mkdtemp(dir=scratch))
    embedder = Embedder(Embeddings.model_validate(encoders).chosen if encoders else {}, device)
    info = RunInfo(config, embedder.identities(), (-60, 0), 12, {}, step=1, total_steps=1)
    save_checkpoint(run, random_model(config, {kind: own["width"] for kind, own in info.encoders.items()}), info)
    (clip,), durations_s = make_clips([1 if tiny else 10]), np.random.default_rng(0).uniform(2, 12, 2 if tiny else 64)
    (folder := run / "noisy").mkdir()
    for number, audio in enumerate(make_clips(durations_s.tolist(), seed=1)):
        soundfile.write(folder / f"{number}.wav", audio, RATE)

    def enhance_folder(enhancer: Enhancer) -> None:
        out = Path(mkdtemp(dir=run))
        if failures := enhance_files(enhancer, pair_outputs([folder], out), out, 0, Progress(disable=True)):
            raise RuntimeError(failures[0])

    factors: dict[str, dict[str, float]] = {}
    outputs, gigabytes = {}, None
    with _compiler(tiny):
        for path, compiles in (PATHS | ({"stock_encoders": False} if encoders else {})).items():
            enhancer = _EnhancerWith(embedder if path in PATHS else _Stock(encoders, device), run, device, compiles)
            # The third call is the first that only replays a graph.
            clip_s = [_seconds(partial(enhancer.enhance, clip, RATE), device) for _ in range(3 if tiny else 7)]
            outputs[path] = [enhancer.enhance(clip, RATE)]
            if device.type == "cuda" and gigabytes is None:
                gigabytes = torch.cuda.max_memory_allocated(device) / 1e9
            folder_s = [_seconds(partial(enhance_folder, enhancer), device) for _ in range(1 if tiny else 2 + compiles)]
            factors[path] = {
                "clip": float(np.median(clip_s[2:])) * RATE / len(clip),
                "folder": folder_s[-1] / durations_s.sum(),
                "folder_first_pass": folder_s[0] / durations_s.sum(),
            }
    errors = {path: largest_error(outputs[path], outputs["default"]) for path in outputs.keys() - {"default"}}
    agrees = errors["compile"] < TOLERANCE[device.type] and errors.get("stock_encoders", 0) < STOCK_TOLERANCE
    reached = {path: max(factors[path]["clip"], factors[path]["folder"]) <= REAL_TIME_FACTOR for path in PATHS}
    return {"real_time_factor": factors, "errors": errors, "peak_gigabytes": gigabytes} | _verdict(reached, agrees)


ROWS: dict[str, Callable[[torch.device, bool, Path], dict[str, Any]]] = {
    "small-step": partial(step_speed, "ss-fmse", 2048),
    "large-step": large_step,
    "enhance": partial(enhance, "ss-fmse"),
    "best-step": partial(step_speed, "best", 4000),
    "best-enhance": partial(enhance, "best"),
}


class _Repeating(list[Batch]):
    """Stands in for a loader whose batches are already in memory."""

    num_workers = 1

    def state_dict(self) -> dict[str, Any]:
        return {}


class _Stock:
    def __init__(self, encoders: Mapping[str, Mapping[str, str]], device: torch.device) -> None:
        semantic = stock_qwen2_audio(Path(encoders["semantic"]["model"]), device)
        speaker = stock_campplus(Path(encoders["speaker"]["model"]), device)
        self._encoders: dict[str, Callable[..., list[np.ndarray]]] = {
            "semantic": partial(semantic, batch_size=16),
            "speaker": speaker,
        }

    def embed(self, kind: str, clips: Sequence[np.ndarray], sample_rate: int) -> list[np.ndarray]:
        return self._encoders[kind](clips)


class _EnhancerWith(Enhancer):
    """With encoders that are loaded already."""

    def __init__(self, embedder: Any, run: Path, device: torch.device, compiles: bool) -> None:
        self.embedder = embedder
        super().__init__(run, device, compile=compiles)

    def _load_encoders(self, run: str | Path, models: Mapping[str, str]) -> Embedder:
        return self.embedder


def embedding_widths(tiny: bool) -> dict[str, int]:
    return {"semantic": 8 if tiny else 4096, "speaker": 192}


def made_up_job(name: str, frames: int, tiny: bool, scratch: Path, samples: int = 1500) -> Job:
    """On made-up samples of 1 to 12 s. A frame costs the model the same at any rate, so both models share them."""
    if not (data := scratch / "training-data").exists():
        width = embedding_widths(tiny)["semantic"]
        write_dataset(Path(mkdtemp(dir=scratch)), 6 if tiny else samples, width).rename(data)
    overrides = [f"model.mel.sample_rate={RATE}", "trainer.batch_samples=null", "trainer.loader_workers=6"]
    overrides += [f"trainer.batch_seconds={12 if tiny else frames * 256 / RATE}"]
    overrides += ["data={remix: false, mix: null}", *(_narrow(name) if tiny else [])]
    return Job(load_config(name, overrides), data, scratch / "no-run")


def _narrow(name: str) -> list[str]:
    return {"best": TINY_BEST, "hfmse": [*TINY, "model.harmonic={width: 2, squeeze: 1}"]}.get(name, TINY)


def random_model(config: Config, widths: Mapping[str, int]) -> FlowModel:
    torch.manual_seed(0)
    model = FlowModel(config.model, widths)
    for weight in model.parameters():
        if not weight.any():  # With the zeros that it starts with, any two ways to compute it would agree.
            torch.nn.init.normal_(weight, std=0.02)
    return model


def _learner(model: FlowModel, config: Config, device: torch.device, compiles: bool) -> Learner:
    return Learner(deepcopy(model), replace(config, trainer=replace(config.trainer, compile=compiles)), device)


def plain_loop(model: FlowModel, config: Config, batches: Iterator[Batch]) -> Callable[[int], float]:
    optimizer, device = torch.optim.AdamW(model.parameters(), RATE_OF_LEARNING, fused=True), model.mel.window.device

    def step(number: int) -> float:
        draws = draw(batch := next(batches), config, config.seed, number)
        sums = loss_sums(model, *send((batch, draws), device), config)
        loss = torch.stack([own * sums[name] / draws.counts[name] for name, own in loss_weights(config).items()]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _take_step(learner: Learner, steps: Iterator[Any], number: int) -> Batch:
    (drawn,), _ = next(steps)
    if not np.isfinite(learner.step([drawn], number, RATE_OF_LEARNING)[1]):
        raise RuntimeError(f"Step {number} was not finite, and so skipped its update.")
    return drawn.batch


def _fed_tflops(job: Job, learner: Learner) -> float:
    """It counts the blocks' matrix products on real frames, forward and backward: no padding, and no other layer."""
    loader, dit, numbers = job.loader("train", pin_memory=True), job.config.model.backbone, count(1)
    assert dit
    epoch_steps = len(loader)
    by_batch: list[np.ndarray] = []
    with closing(feed(loader, learner, range(1, 10**6))) as steps:

        def take_epoch() -> None:
            by_batch[:] = [_frames(_take_step(learner, steps, next(numbers)), job.config) for _ in range(epoch_steps)]

        # A whole epoch after another, so that as much is read ahead when the clock stops as when it starts.
        take_epoch()
        seconds = _seconds(take_epoch, learner.device)
    frames = np.concatenate(by_batch)
    per_frame = 4 * dit.width**2 + 2 * dit.width * dit.feed_forward + 2 * frames * dit.width
    return float(3 * 2 * dit.layers * (per_frame * frames).sum() / seconds / 1e12)


def _gradient_error(job: Job, tiny: bool, device: torch.device) -> float:
    """Of `compile` against the default, without dropout, whose draws differ. The last pass replays on other data."""
    config = job.config
    if dit := config.model.backbone:
        config = replace(config, model=replace(config.model, backbone=replace(dit, dropout=0)))
    model, gradients = random_model(config, embedding_widths(tiny)), []
    batch = max(job.loader("train").head(8), key=lambda own: len(own.keys))
    assert batch.noisy is not None and batch.clean is not None
    for compiles in PATHS.values():
        learner = _learner(model, config, device, compiles)
        for step, own in enumerate([batch, batch, replace(batch, noisy=batch.noisy + batch.clean)], start=1):
            learner.backward(learner.prepare([own], step))
        gradients.append(torch.cat([own.grad.flatten() for own in learner.model.parameters() if own.grad is not None]))
    return float((gradients[1] - gradients[0]).norm() / gradients[0].norm())


def _frames(batch: Batch, config: Config) -> np.ndarray:
    return config.model.mel.num_frames(batch.lengths).double().numpy()


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    wait = partial(torch.cuda.synchronize, device) if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


@contextmanager
def _compiler(tiny: bool) -> Iterator[None]:
    """A tiny run traces the model and stops there: generating code for a CPU takes minutes."""
    with torch.compiler.set_stance(force_backend="eager") if tiny else nullcontext():
        yield


def _verdict(reached: Mapping[str, bool], agrees: bool) -> dict[str, Any]:
    met_by = [path for path, is_reached in reached.items() if is_reached]
    return {"agrees": bool(agrees), "met_by": met_by, "meets_target": bool(met_by and agrees)}
