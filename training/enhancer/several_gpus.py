"""Shares the files of one `enhance` among several GPUs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from rich.progress import Progress

from ...common.files import Location
from ...pipeline.encoders.embedder import download
from ...pipeline.executor.ray_executor import Executor, chunks
from ..trainer.checkpoint import RunInfo, read_header, weights_file
from ..trainer.encoders import choose_encoders, explain_moves
from .files import enhance_files
from .waveforms import Enhancer, choose_sampling
from .workers import fetch_vocoder, run_model

FILES_PER_TASK = 64


@dataclass(frozen=True, eq=False)
class FileEnhancer:
    run: Location
    out: Location
    seed: int
    models: Mapping[str, str]
    options: Mapping[str, Any]  # `Enhancer`'s.

    @property
    def weight_bytes(self) -> int:
        """Of the run alone. Its encoders check for themselves that they fit."""
        return weights_file(self.run).stat().st_size

    def load(self, device: torch.device) -> Callable[[Any], list[str]]:
        enhancer = Enhancer(self.run, str(device), self.models, **self.options)
        return lambda pairs: enhance_files(enhancer, dict(pairs), self.out, self.seed, Progress(disable=True))

    def enhance(self, outputs: Mapping[Location, Location], executor: Executor) -> list[str]:
        """As `enhance_files`."""
        info = read_header(weights_file(self.run), RunInfo)
        changes = {name: value for name, value in self.options.items() if name != "enrolment"}
        choices = choose_encoders(info, self.models, trust := changes.pop("trust", ()))
        # Here, where a download shows its progress, and a mistake shows once.
        fetch_vocoder(choose_sampling(self.run, info, changes, trust), info.config.model.mel)
        with explain_moves():
            download(choices)
        per_task = min(max(len(outputs) // max(executor.gpus, 1), 1), FILES_PER_TASK)
        groups = list(chunks(list(outputs.items()), per_task))
        by_group = run_model(executor, self, groups, "Enhancing groups of files")
        return [failure for failures in by_group for failure in failures]
