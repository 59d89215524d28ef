"""Fits a model to a dataset's train split."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from rich.progress import Progress
from torch import Tensor

from ..pipeline.dataset import SPLITS, Dataset
from ..recipes.errors import UserError
from .checkpoint import WEIGHTS, RunInfo, save_checkpoint
from .config import Config, TrainerConfig
from .loader import Batch, ShardLoader
from .models.flow_model import FlowModel
from .objective import draw, loss_sums, loss_weights

CONFIG, LOG = "config.yaml", "log.jsonl"
LOG_EVERY = 50
CALIBRATION_SAMPLES, CALIBRATION_FRAMES = 256, 32


@dataclass(frozen=True)
class TrainingResult:
    info: RunInfo
    parameters: int
    last_log: dict[str, Any]


def train(config: Config, data: Path, run: Path, device: torch.device, progress: Progress) -> TrainingResult:
    dataset, settings = Dataset(data), config.trainer
    _check_dataset(config, dataset)
    _check_run_folder(run, data)
    loader = _loader(config, data, "train")
    info = _describe_run(config, dataset, _count_steps(settings, loader))
    torch.manual_seed(config.seed)
    model = info.new_model()
    _calibrate(model, _loader(config, data, "train"))
    model.to(device).train()
    optimizer = torch.optim.AdamW(
        model.parameters(), settings.learning_rate, settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    _start_run_folder(run, config, dataset)

    if settings.warmup_steps >= info.total_steps:
        progress.console.print(
            f"This run's {info.total_steps:,} steps end within its warm-up. Consider a lower trainer.warmup_steps."
        )
    bar = progress.add_task("Training", total=info.total_steps)
    started, recent = time.monotonic(), defaultdict(list)
    with (run / LOG).open("w", buffering=1) as log:
        for step, batch in enumerate(islice(_epochs(loader), info.total_steps), start=1):
            rate = learning_rate(step, info.total_steps, settings)
            optimizer.param_groups[0]["lr"] = rate
            losses = _losses(model, batch, config, device, config.seed, step)
            optimizer.zero_grad()
            losses["loss"].backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
            if not torch.isfinite(norm + losses["loss"]):
                raise UserError(
                    f"The loss or its gradient stopped being finite at step {step}, on samples "
                    f"{', '.join(batch.keys)}. Nothing from that step was saved. Lower trainer.learning_rate."
                )
            optimizer.step()
            for name, value in losses.items():
                recent[name].append(value.item())

            is_saved = step % settings.save_every == 0 or step == info.total_steps
            if is_saved or step % LOG_EVERY == 0:
                entry = {"step": step, "seconds": round(time.monotonic() - started, 1), "learning_rate": rate}
                entry |= {name: float(np.mean(values)) for name, values in recent.items()}
                recent.clear()
                if is_saved:
                    save_checkpoint(run, model, info := replace(info, step=step))
                    entry |= _validate(model, config, dataset, device)
                log.write(json.dumps(entry) + "\n")
                progress.update(bar, description=f"Training, loss {entry['loss']:.3f}")
            progress.advance(bar)
    return TrainingResult(info, sum(parameter.numel() for parameter in model.parameters()), entry)


def learning_rate(step: int, total_steps: int, settings: TrainerConfig) -> float:
    """Linear warm-up, then linear decay. Steps count from 1."""
    if step <= settings.warmup_steps:
        return settings.learning_rate * step / settings.warmup_steps
    return settings.learning_rate * (total_steps - step + 1) / (total_steps - settings.warmup_steps)


def _losses(model: FlowModel, batch: Batch, config: Config, device: torch.device, *when: object) -> dict[str, Tensor]:
    draws = draw(batch, config, *when)
    sums = loss_sums(model, batch.to(device), draws, config)
    means = {name: total / draws.counts[name] for name, total in sums.items()}
    return {"loss": torch.stack([weight * means[name] for name, weight in loss_weights(config).items()]).sum(), **means}


def _validate(model: FlowModel, config: Config, dataset: Dataset, device: torch.device) -> dict[str, float]:
    """The mean losses of the same batches, noise and times each time."""
    if "valid" not in dataset.splits:
        return {}
    model.eval()
    values = defaultdict(list)
    with torch.no_grad():
        for batch in islice(
            _loader(replace(config, seed=0), Path(str(dataset.folder)), "valid"), config.trainer.validation_batches
        ):
            for name, value in _losses(model, batch, config, device, "validation").items():
                values[f"valid_{name}"].append(value.item())
    model.train()
    return {name: float(np.mean(own)) for name, own in values.items()}


def _loader(config: Config, data: Path, split: str) -> ShardLoader:
    fields = ["noisy", "clean", *config.model.embeddings]
    if config.model.speaker and config.model.speaker.infonce_weight:
        fields += ["positives", "negatives"]
    own = config.trainer
    return ShardLoader(data, split, own.batch_seconds, config.seed, own.loader_workers, fields, own.batch_samples)


def _epochs(loader: ShardLoader) -> Iterator[Batch]:
    while True:
        yield from loader


def _count_steps(settings: TrainerConfig, loader: ShardLoader) -> int:
    return settings.steps or sum(loader.num_batches(epoch) for epoch in range(settings.epochs))


def _calibrate(model: FlowModel, loader: ShardLoader) -> None:
    """Gives the adapters the statistics of some training samples."""
    semantic: list[Tensor] = []
    speaker: list[Tensor] = []
    for batch in loader:
        if batch.semantic is not None and batch.semantic_lengths is not None:
            for frames, length in zip(batch.semantic, batch.semantic_lengths.tolist(), strict=True):
                semantic.append(frames[torch.linspace(0, length - 1, CALIBRATION_FRAMES).long()])
        if batch.speaker is not None:
            speaker += batch.speaker[:, None]
        if not 0 < max(len(semantic), len(speaker)) < CALIBRATION_SAMPLES:
            break
    for adapter, vectors in ((model.semantic, semantic), (model.speaker, speaker)):
        if adapter:
            adapter.calibrate(torch.cat(vectors))


def _describe_run(config: Config, dataset: Dataset, total_steps: int) -> RunInfo:
    levels = dataset.index(columns=["level_dbfs"])["level_dbfs"].to_numpy()
    return RunInfo(
        config=config,
        encoders={kind: dataset.encoders[kind] for kind in config.model.embeddings},
        encoder_level_dbfs=(float(levels.min()), float(levels.max())),
        longest_seconds=float(dataset.index("train", ["duration_s"])["duration_s"].to_numpy().max()),
        dataset_fingerprints=dataset.description["fingerprints"],
        step=0,
        total_steps=total_steps,
    )


def _check_dataset(config: Config, dataset: Dataset) -> None:
    model, folder = config.model, dataset.folder
    if model.mel.sample_rate != dataset.sample_rate:
        raise UserError(
            f"model.mel.sample_rate is {model.mel.sample_rate}, but {folder} is at {dataset.sample_rate} Hz. "
            f"Build at the model's rate, or add --set model.mel.sample_rate={dataset.sample_rate}."
        )
    for kind in model.embeddings:
        if kind not in dataset.encoders:
            raise UserError(
                f"model.{kind} needs {kind} embeddings, and {folder} has none. "
                f"Build with embeddings.{kind}, or add --set model.{kind}=null."
            )
    if model.speaker and model.speaker.infonce_weight and not all(dataset.description["recipe"]["groups"].values()):
        raise UserError(
            f"InfoNCE needs positives and negatives, and {folder} lacks one of them. "
            "Build with both under `groups`, or add --set model.speaker.infonce_weight=0."
        )


def _check_run_folder(run: Path, data: Path) -> None:
    if run.resolve().is_relative_to(data.resolve()):
        raise UserError(f"{run} lies inside the dataset {data}, which never changes. Choose another --out.")
    if run.exists() and not run.is_dir():
        raise UserError(f"{run} is a file. Give --out a new or empty folder.")
    names = set(os.listdir(run)) - {".DS_Store"} if run.exists() else set()
    if WEIGHTS in names:
        raise UserError(f"{run} already holds a trained model. Choose another --out, or remove that folder.")
    # Exactly these three are what a run leaves if it stops before its first save.
    if names and names != {CONFIG, LOG, SPLITS}:
        raise UserError(f"{run} holds other files, such as {min(names)}. Give --out a new or empty folder.")


def _start_run_folder(run: Path, config: Config, dataset: Dataset) -> None:
    run.mkdir(parents=True, exist_ok=True)
    (run / CONFIG).write_text(yaml.safe_dump(asdict(config), sort_keys=False), encoding="utf-8")
    (run / SPLITS).write_bytes((dataset.folder / SPLITS).read_bytes())
