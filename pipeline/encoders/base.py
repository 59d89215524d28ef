"""What every encoder is: 16 kHz clips in, one array per clip out, and a fingerprint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from ...recipes.errors import UserError
from ...recipes.seeding import digest
from .batching import download
from .checkpoints import explain_load_errors, fetch
from .hashes import file_sha256
from .options import PLAIN, Options

SAMPLE_RATE = 16000
# Below this Qwen2-Audio has fewer than two frames; CAM++ needs 720.
MIN_SAMPLES = 961
WARM_UP_SECONDS = {"cpu": [7, 6], "cuda": [7, 6] * 32}


@dataclass(frozen=True)
class Footprint:
    width: int
    weight_bytes: int


class Encoder(ABC):
    name: ClassVar[str]
    frames_per_second: ClassVar[int | None] = None  # None: one vector per clip.
    files: ClassVar[tuple[str, ...]] = ("*.json", "*.safetensors")
    # Everything in our own code that changes the output. Editing it changes the fingerprint.
    settings: ClassVar[dict[str, Any]]
    width: int

    def __init__(self, model: str, device: str | torch.device = "cpu", options: Options = PLAIN) -> None:
        """`model` is a Hugging Face id or a folder."""
        self.model, self.device, self.options = model, torch.device(device), options
        options.check(self.device)
        with explain_load_errors(self.name, model):
            weights, configuration = self._load(fetch(model, self.files))
            self.weights_sha256 = _hash_files(weights)
        self.all_settings = {**self.settings, "precision": "fp8"} if options.fp8 else self.settings
        self.fingerprint = digest(self.name, self.all_settings, self.weights_sha256, configuration)
        if options.compile:  # Kernels are made for the first batch, so every copy must see the same one first.
            self([np.zeros(seconds * SAMPLE_RATE, np.float32) for seconds in WARM_UP_SECONDS[self.device.type]])

    @classmethod
    def footprint(cls, model: str) -> Footprint:
        """Its size, without downloading any large file."""
        with explain_load_errors(cls.name, model):
            return cls._footprint(model)

    def identity(self) -> dict[str, Any]:
        return {
            "encoder": self.name,
            "model": self.model,
            "fingerprint": self.fingerprint,
            "weights_sha256": self.weights_sha256,
            "settings": self.all_settings,
            "width": self.width,
            "frames_per_second": self.frames_per_second,
        }

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Float32 (frames, width) or (width,) for each clip. The other clips change only its rounding."""
        outputs = [download(each.float()) for each in self.launch(clips)]
        self.mark()()
        return [each.numpy() for each in outputs]

    def launch(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """The same on the device, in the network's type, without waiting for it."""
        if (shortest := min(map(len, clips), default=MIN_SAMPLES)) < MIN_SAMPLES:
            raise UserError(f"The {self.name} encoder needs {MIN_SAMPLES} samples at 16 kHz, and got {shortest}.")
        with torch.inference_mode():
            return self._encode([np.asarray(clip, np.float32) for clip in clips])

    def mark(self) -> Callable[[], None]:
        """Gives a function that waits for what this thread has queued on the device so far, and for nothing later."""
        if self.device.type != "cuda":
            return lambda: None
        return torch.cuda.current_stream(self.device).record_event().synchronize

    @classmethod
    @abstractmethod
    def _footprint(cls, model: str) -> Footprint: ...

    @abstractmethod
    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        """Loads every weight or raises. Returns the weight files and the checkpoint's own settings."""

    @abstractmethod
    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]: ...


def _hash_files(paths: Sequence[Path]) -> str:
    with ThreadPoolExecutor() as pool:
        hashes = list(pool.map(file_sha256, paths))
    return hashes[0] if len(hashes) == 1 else digest(*hashes)
