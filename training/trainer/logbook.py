"""A run's log.jsonl and TensorBoard events."""

import json
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from ...common.files import Location, copy_file, read_if_present
from ..loader.batches import Batch
from ..models.flow_model import FlowModel
from ..models.sampling import SamplingConfig, enhance_batch
from .file_names import EVENTS, LOG

SPEEDS = ("frames_per_second", "audio_seconds_per_second", "data_wait_share")
SHOWN_RANGE = 9.0  # Of natural-log magnitude, below a spectrogram's loudest point: about 80 dB.


class Logbook:
    """Nothing can be appended at a URL, so there it writes to a temporary folder, and `flush` sends what is new."""

    def __init__(self, run: Location, step: int) -> None:
        """Forgets what was logged after `step`: those steps were lost with their process, and are taken again."""
        self._run, self._scratch = run, tempfile.TemporaryDirectory()
        self._folder = run if isinstance(run, Path) else Path(self._scratch.name)
        self._path = self._folder / LOG
        if self._folder is not run:
            self._path.write_bytes(read_if_present(run / LOG))
        self._path.touch()
        lines = self._path.read_bytes().splitlines(keepends=True)
        kept = (line for line in lines if line.endswith(b"}\n") and json.loads(line)["step"] <= step)
        os.truncate(self._path, sum(map(len, kept)))
        self._events = SummaryWriter(str(self._folder / EVENTS), purge_step=step + 1, flush_secs=30)

    def write(self, entry: Mapping[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")
        for name, value in entry.items():
            if name not in ("step", "seconds"):
                section = "valid" if name.startswith("valid_") else "speed" if name in SPEEDS else "train"
                self._events.add_scalar(f"{section}/{name.removeprefix('valid_')}", value, entry["step"])

    @torch.no_grad()
    def preview(self, model: FlowModel, batch: Batch, sampling: SamplingConfig, step: int) -> None:
        """Each sample's noisy, enhanced and clean audio, and one picture of their mels, from top to bottom."""
        assert batch.noisy is not None and batch.clean is not None
        mel = model.mel
        generated, enhanced = enhance_batch(model, batch, sampling, seed=0)
        gain = mel.level_gain(batch.noisy, batch.lengths)
        noisy, clean = (mel(gain * audio, batch.lengths) for audio in (batch.noisy, batch.clean))
        mels = torch.stack([noisy, generated, clean], dim=1) * mel.config.scale
        for row, (key, length) in enumerate(zip(batch.keys, batch.lengths, strict=True)):
            frames = mel.num_frames(length)
            self._events.add_image(f"{key}/mels", _picture(mels[row, :, :frames]), step, dataformats="HW")
            for name, audio in (("noisy", batch.noisy), ("enhanced", enhanced), ("clean", batch.clean)):
                self._events.add_audio(f"{key}/{name}", audio[row, :length].clamp(-1, 1), step, mel.config.sample_rate)

    def flush(self) -> None:
        self._events.flush()
        if self._folder is not self._run:
            copy_file(self._path, self._run / LOG)
            self._events.close()  # The next event starts a new file, so that none is sent twice.
            for events in sorted((self._folder / EVENTS).iterdir()):
                # TensorBoard reads them in the order of their names, which its own keep only from second to second.
                copy_file(events, self._run / EVENTS / f"events.out.tfevents.{time.time_ns()}")
                events.unlink()

    def close(self) -> None:
        self._events.close()
        self._scratch.cleanup()


def _picture(mels: Tensor) -> Tensor:
    """(mels, frames, bands) to (mels x bands, frames), between 0 and 1, with low bands at the bottom of each."""
    return (1 + (mels - mels[0].max()) / SHOWN_RANGE).clamp(0, 1).mT.flip(1).flatten(0, 1)
