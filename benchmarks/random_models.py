"""The shipped models with random weights, at full size or narrow, and what the rows that time them share."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from noisemill.training.models.flow_model import FlowModel
from noisemill.training.trainer.config import Config

# Relative error. On a GPU both sides compute in bfloat16, and round in other places.
TOLERANCE = {"cpu": 1e-3, "cuda": 0.05}
NARROW_DIT = "model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32, position_kernel: 3}"
NARROW = {
    "ss-fmse": [NARROW_DIT],
    "hfmse": [NARROW_DIT, "model.harmonic={width: 2, squeeze: 1}"],
    "best": ["model.band_split={layers: 1, width: 16, group_bands: 16}", "model.listener={model_width: 64, layers: 1}"],
}


def embedding_widths(tiny: bool) -> dict[str, int]:
    return {"semantic": 8 if tiny else 4096, "speaker": 192}


def random_model(config: Config, widths: Mapping[str, int]) -> FlowModel:
    torch.manual_seed(0)
    model = FlowModel(config.model, widths)
    for weight in model.parameters():
        if not weight.any():  # With the zeros that it starts with, any two ways to compute it would agree.
            torch.nn.init.normal_(weight, std=0.02)
    return model


def seconds(work: Callable[[], object], device: torch.device) -> float:
    device_module = torch.get_device_module(device)
    device_module.synchronize(device)
    started = time.perf_counter()
    work()
    device_module.synchronize(device)
    return time.perf_counter() - started


def compiler(tiny: bool) -> AbstractContextManager[Any]:
    """A tiny run traces the model and stops there: generating code for a CPU takes minutes."""
    return torch.compiler.set_stance(force_backend="eager") if tiny else nullcontext()
