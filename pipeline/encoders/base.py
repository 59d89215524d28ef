"""What every encoder is: 16 kHz clips in, one array per clip out, and a fingerprint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from ...common.code_hashes import code_hash, is_ours, outside_classes
from ...common.errors import UserError
from ...common.file_hashes import file_sha256
from ...common.seeding import digest
from ...recipes.encoders import Footprint
from .batching import download
from .checkpoints import explain_load_errors, fetch
from .hub_sizes import hub_sizes
from .options import PLAIN, Options

SAMPLE_RATE = 16000
# Below this Qwen2-Audio has fewer than two frames; CAM++ needs 720.
MIN_SAMPLES = 961
WARM_UP_SECONDS = {"cpu": [7, 6], "cuda": [7, 6] * 32}


class Encoder(ABC):
    name: ClassVar[str]
    frames_per_second: float | None = None  # None: one vector per clip.
    files: ClassVar[tuple[str, ...]] = ("*.json", "*.safetensors")
    # Everything in our own code that changes the output. Editing it changes the fingerprint.
    settings: ClassVar[dict[str, Any]] = {}
    width: int

    def __init_subclass__(cls) -> None:
        if not is_ours(cls.__module__):
            cls.name = f"{cls.__module__}:{cls.__name__}"

    def __init__(
        self,
        model: str,
        device: str | torch.device = "cpu",
        options: Options = PLAIN,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """`model` is a Hugging Face id or a folder. `arguments` are the recipe's `layer` or `settings`."""
        self.model, self.device, self.options = model, torch.device(device), options
        self.arguments = deepcopy(dict(arguments or {}))
        options.check(self.device)
        self.all_settings = {**self.settings, "precision": "fp8"} if options.fp8 else dict(self.settings)
        if arguments:
            self.all_settings["arguments"] = dict(arguments)
        with explain_load_errors(self.name, model):
            weights, configuration = self._load(self.fetch(model))
            self.weights_sha256 = _hash_files(weights)
            code = map(code_hash, outside_classes(type(self)))
            self.fingerprint = digest(self.name, self.all_settings, self.weights_sha256, configuration, *code)
        if options.compile:  # Kernels are made for the first batch, so every copy must see the same one first.
            self([np.zeros(seconds * SAMPLE_RATE, np.float32) for seconds in WARM_UP_SECONDS[self.device.type]])

    @classmethod
    def fetch(cls, model: str) -> Path:
        return fetch(model, cls.files)

    @classmethod
    def footprint(cls, model: str, arguments: Mapping[str, Any] | None = None) -> Footprint:
        """Its size. Ours find it without downloading any large file."""
        with explain_load_errors(cls.name, model):
            footprint = cls._footprint(model, **arguments or {})
        return replace(footprint, frames_per_second=footprint.frames_per_second or cls.frames_per_second)

    @classmethod
    def download_bytes(cls, model: str) -> int:
        """What `fetch` takes from the hub into an empty cache."""
        return sum(hub_sizes(model, cls.files).values())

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
        outputs = [download(embedding.float()) for embedding in self.launch(clips)]
        self.mark()()
        return [embedding.numpy() for embedding in outputs]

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
