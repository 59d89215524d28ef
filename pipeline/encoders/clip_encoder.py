"""The base of an encoder in someone else's package: one method, and a fingerprint that needs no upkeep."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from ...common.errors import UserError
from .base import SAMPLE_RATE, Encoder, Footprint
from .batching import upload
from .checkpoints import fetch

FRAMES_SLACK = 2  # For the ends of a clip.


class ClipEncoder(Encoder):
    """The base of your own encoder. Define `encode`, and `load` if there is anything to prepare.

    If it gives frames, set `frames_per_second`, which their count must match to within two. Set `files` to glob
    patterns if only some of the model's files are to be fetched and hashed. Networks that `load` leaves in attributes
    are moved to the device and put in eval mode. `plan` and `build` load it once on the CPU, to learn its size.

    The fingerprint covers the model's files, the recipe's settings, and the networks, tensors, arrays and numbers that
    `load` leaves in attributes. It also covers the code of the class's module and of those that this imports from its
    package or from beside it, but not comments or layout. An edit there makes a new encoder: `--reuse` computes its
    embeddings again, and a run that trained on the old one refuses it. So keep it in a module of its own.

    It does not cover other libraries' versions, nor files that you open outside `model` and keep in other objects, so
    put such files in `model`.
    """

    files: ClassVar[tuple[str, ...]] = ("*",)

    def load(self, folder: Path | None) -> None:
        """`folder` holds the recipe's `model`, which may be a hub id, or is None. Its `settings` come as keywords."""

    @abstractmethod
    def encode(self, clip: torch.Tensor) -> torch.Tensor | np.ndarray:
        """From float32 samples at 16 kHz on `self.device` to (frames, width), or to (width,) for one vector."""

    @classmethod
    def fetch(cls, model: str) -> Any:
        return fetch(model, cls.files) if model else None

    @classmethod
    def _footprint(cls, model: str, **arguments: Any) -> Footprint:
        return _measure(cls, model, json.dumps(arguments))

    def _load(self, folder: Any) -> tuple[list[Path], Any]:
        ours = {name: getattr(self, name) for name in ("name", "options", "all_settings")}
        self.load(folder, **self.arguments)
        if taken := [name for name, attribute in ours.items() if getattr(self, name) is not attribute]:
            raise ValueError(f"its load sets self.{taken[0]}, which noisemill uses. Give that another name")
        held = dict(_held(vars(self)))
        for network in (attribute for attribute in held.values() if isinstance(attribute, torch.nn.Module)):
            network.eval().requires_grad_(False).to(self.device)
        tensors = dict(_tensors(held))
        self.weight_bytes = sum(tensor.nbytes for tensor in tensors.values())
        hashes = {name: _sha256(tensor) for name, tensor in tensors.items()}
        trial = np.random.default_rng(0).normal(0, 0.05, SAMPLE_RATE).astype(np.float32)
        with torch.inference_mode():
            self.width = self._encode_one(trial).shape[-1]
        paths = {path for pattern in self.files for path in folder.rglob(pattern)} if folder else set()
        names = sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())
        names = [name for name in names if "/." not in f"/{name}" and "__pycache__" not in name]
        return [folder / name for name in names], [names, hashes, self.frames_per_second]

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return list(map(self._encode_one, clips))

    def _encode_one(self, clip: np.ndarray) -> torch.Tensor:
        try:  # On a copy, since other encoders hear the same clip.
            output = torch.as_tensor(self.encode(upload(clip.copy(), self.device))).clone()
        except Exception as error:  # Someone else's code can fail in any way.
            raise UserError(f"The encoder {self.name} failed: {type(error).__name__}: {error}") from error
        rate, width = self.frames_per_second, getattr(self, "width", None)
        frames = [len(clip) / SAMPLE_RATE * rate] if rate else []
        fits = output.ndim == len(frames) + 1 and output.numel() and width in (None, output.shape[-1])
        if not fits or (frames and abs(len(output) - frames[0]) > FRAMES_SLACK):
            expected = f"about ({frames[0]:.0f}, {width or 'width'})" if rate else f"({width or 'width'},)"
            raise UserError(
                f"The encoder {self.name} gave the shape {tuple(output.shape)} for {len(clip)} samples. "
                f"With frames_per_second = {rate}, it must give {expected}."
            )
        return output


@cache
def _measure(cls: type[ClipEncoder], model: str, arguments: str) -> Footprint:
    encoder = cls(model, arguments=json.loads(arguments))
    return Footprint(encoder.width, encoder.weight_bytes, encoder.frames_per_second)


def _held(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The networks, tensors, arrays and numbers in `value`, each by the way to it."""
    if isinstance(value, torch.nn.Module | torch.Tensor | np.ndarray):
        yield name, value
    elif isinstance(value, float | int | np.number):
        yield name, np.asarray(value, np.float64)
    elif isinstance(value, Mapping | list | tuple):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _held(member, f"{name}/{key}")


def _tensors(held: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor | np.ndarray]]:
    for name, attribute in held.items():
        yield from (
            _held(attribute.state_dict(), name) if isinstance(attribute, torch.nn.Module) else [(name, attribute)]
        )


def _sha256(values: torch.Tensor | np.ndarray) -> str:
    if isinstance(values, torch.Tensor):  # As bytes, since NumPy has no bfloat16.
        values = values.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return hashlib.sha256(values.tobytes()).hexdigest()
