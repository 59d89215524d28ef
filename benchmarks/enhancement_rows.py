"""The rows of gpu.py for enhancement. Every clip and folder that is timed has lengths that have not come before.

The target is met if the default or `compile` reaches it, and `met_by` says which do.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import soundfile
import torch
from random_checkpoints import RATE, make_clips, write_encoders
from random_models import NARROW, TOLERANCE, compiler, random_model, seconds
from rich.progress import Progress
from stock_encoders import largest_error, stock_campplus, stock_qwen2_audio

from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.recipes.embeddings import Embeddings
from noisemill.training.enhancer.files import enhance_files, pair_outputs
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.trainer.checkpoint import RunInfo, save_checkpoint
from noisemill.training.trainer.config import load_config

REAL_TIME_FACTOR = 0.01
STOCK_TOLERANCE = 0.08  # Qwen2-Audio runs in bfloat16 everywhere.
PATHS = {"default": False, "compile": True}


def enhance(name: str, device: torch.device, tiny: bool, scratch: Path) -> dict[str, Any]:
    """With the config's own steps. Any encoders are included, and compared with their libraries' own."""
    config = load_config(name, [*NARROW[name], "sampling.steps=2"] if tiny else [])
    encoders, run = write_encoders(scratch, tiny, device) if config.model.embeddings else {}, Path(mkdtemp(dir=scratch))
    embedder = Embedder(Embeddings.model_validate(encoders).chosen if encoders else {}, device)
    info = RunInfo(config, embedder.identities(), (-60, 0), 12, {}, step=1, total_steps=1)
    widths = {kind: identity["width"] for kind, identity in info.encoders.items()}
    save_checkpoint(run, random_model(config, widths), info)
    rng, (compared,) = np.random.default_rng(0), make_clips([1 if tiny else 10])

    def time_clip(enhancer: Enhancer) -> float:
        (clip,) = make_clips([rng.uniform(0.95, 1.05) * len(compared) / RATE])
        return seconds(partial(enhancer.enhance, clip, RATE), device) * RATE / len(clip)

    def time_folder(enhancer: Enhancer) -> float:
        durations_s, folder, out = rng.uniform(2, 12, 2 if tiny else 64), Path(mkdtemp(dir=run)), Path(mkdtemp(dir=run))
        for number, audio in enumerate(make_clips(durations_s.tolist(), seed=1)):
            soundfile.write(folder / f"{number}.wav", audio, RATE)

        def enhance_folder() -> None:
            if failures := enhance_files(enhancer, pair_outputs([folder], out), out, 0, Progress(disable=True)):
                raise RuntimeError(failures[0])

        return seconds(enhance_folder, device) / durations_s.sum()

    factors: dict[str, dict[str, float]] = {}
    outputs, gigabytes = {}, None
    with compiler(tiny):
        for path, compiles in PATHS.items():
            enhancer = _EnhancerWith(embedder, run, device, compiles)
            first_folder, folder = time_folder(enhancer), time_folder(enhancer)
            clip = float(np.median([time_clip(enhancer) for _ in range(1 if tiny else 9)]))
            factors[path] = {"first_folder": first_folder, "folder": folder, "clip": clip}
            outputs[path] = [enhancer.enhance(compared, RATE)]
            if device.type == "cuda":
                gigabytes = gigabytes or torch.cuda.max_memory_allocated(device) / 1e9
    if encoders:
        stock = _EnhancerWith(_Stock(encoders, device), run, device, False)
        outputs["stock_encoders"] = [stock.enhance(compared, RATE)]
    errors = {path: largest_error(outputs[path], outputs["default"]) for path in outputs.keys() - {"default"}}
    agrees = errors["compile"] < TOLERANCE[device.type] and errors.get("stock_encoders", 0) < STOCK_TOLERANCE
    met_by = [path for path in PATHS if max(factors[path]["clip"], factors[path]["folder"]) <= REAL_TIME_FACTOR]
    figures = {"real_time_factor": factors, "errors": errors, "peak_gigabytes": gigabytes}
    return {**figures, "agrees": agrees, "met_by": met_by, "meets_target": bool(met_by)}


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
