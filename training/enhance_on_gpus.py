"""Shares the files of one `enhance` among several GPUs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress

from ..pipeline.executor import Executor, chunks
from .checkpoint import WEIGHTS
from .enhance_files import enhance_files
from .enhancer import Enhancer
from .evaluation.workers import run_model

FILES_PER_TASK = 64


@dataclass(frozen=True, eq=False)
class FileEnhancer:
    run: Path
    out: Path
    seed: int
    models: Mapping[str, str]
    options: Mapping[str, Any]  # `Enhancer`'s.

    @property
    def weight_bytes(self) -> int:
        """Of the run alone. Its encoders check for themselves that they fit."""
        return (self.run / WEIGHTS if self.run.is_dir() else self.run).stat().st_size

    def load(self, device: torch.device) -> Callable[[Any], list[str]]:
        enhancer = Enhancer(self.run, str(device), self.models, **self.options)
        return lambda pairs: enhance_files(enhancer, dict(pairs), self.out, self.seed, Progress(disable=True))

    def enhance(self, outputs: Mapping[Path, Path], executor: Executor) -> list[str]:
        """As `enhance_files`."""
        per_task = min(max(len(outputs) // max(executor.gpus, 1), 1), FILES_PER_TASK)
        groups = list(chunks(list(outputs.items()), per_task))
        return [failure for own in run_model(executor, self, groups, "Enhancing groups of files") for failure in own]
