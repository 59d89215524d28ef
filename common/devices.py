"""Chooses where networks run. A GPU that torch cannot use is an error, never a reason to take the CPU."""

import os
import re
import shutil
import socket
import sysconfig
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import UserError
from .wording import counted

if TYPE_CHECKING:
    import torch

DEVICE_FILES = Path("/dev")
HIDING_ALL = ("", "-1", "NoDevFiles")  # Values of CUDA_VISIBLE_DEVICES. The last is Slurm's.
AMPERE = (8, 0)  # Its compute capability.


@dataclass(frozen=True)
class DeviceRequest:
    """What `--device` and `--gpus` ask for."""

    kind: str = "auto"  # Or cpu, or cuda.
    index: int | None = None
    gpus: int | None = None

    @classmethod
    def parse(cls, device: str | None = None, gpus: int | None = None) -> "DeviceRequest":
        if not (match := re.fullmatch(r"(auto|cpu)|cuda(?::(0|[1-9][0-9]?))?", "auto" if device is None else device)):
            raise UserError(f"--device {device}: expected auto, cpu, cuda or cuda:N.")
        kind, index = match[1] or "cuda", int(match[2]) if match[2] else None
        if gpus is None:
            return cls(kind, index)
        if gpus < 0:
            raise UserError(f"--gpus {gpus}: expected 0 or more.")
        implied = "cuda" if gpus else "cpu"
        if kind not in ("auto", implied) or (index is not None and gpus > 1):
            raise UserError(f"--device {device} and --gpus {gpus} contradict each other. Leave one out.")
        return cls(implied, index, gpus or None)

    def __str__(self) -> str:
        if self.index is not None:
            return f"--device cuda:{self.index}"
        return f"--gpus {self.gpus}" if self.gpus else f"--device {self.kind}"

    def gpus_here(self) -> int:
        """How many of this machine's GPUs to use. 0 means the CPU."""
        if self.kind == "cpu":
            return 0
        import torch

        if obstacle := gpu_obstacle(self.index or 0):
            if self.kind == "cuda":
                raise UserError(f"{self}: {obstacle} To run on the CPU, give --device cpu.")
            if _has_gpu():
                raise UserError(f"This machine has a GPU, but {obstacle} To run on the CPU, give --device cpu.")
            return 0
        if (self.gpus or 0) > (count := torch.cuda.device_count()):
            raise UserError(f"{self}: torch sees {counted(count, 'GPU')}.")
        return 1 if self.index is not None else self.gpus or count

    def device_here(self) -> "torch.device":
        import torch

        kind = "cuda" if self.gpus_here() else "cpu"
        return torch.device(kind) if self.index is None else torch.device(kind, self.index)


def choose_device(name: str | None) -> "torch.device":
    """For one process on this machine. `name` is auto (or None), cpu, cuda or cuda:N."""
    return DeviceRequest.parse(name).device_here()


def device_of_rank(device: "torch.device") -> "torch.device":
    """Under a launcher, `cuda` means this process's own GPU."""
    import torch

    if device.type != "cuda":
        return device
    local_size, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if local_size > 1 and device.index is not None:
        raise UserError(f"--device {device} would put every process on one GPU. Use --device cuda.")
    if local_size > gpus:
        raise UserError(f"{local_size} processes need a GPU each, and torch sees {gpus}. Start fewer.")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index)


def has_bfloat16(device: "torch.device") -> bool:
    """Whether it is a GPU that multiplies in bfloat16, as those from Ampere on do. They also run FlashAttention."""
    import torch

    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= AMPERE


def can_compile(device: "torch.device") -> bool:
    """Whether torch.compile can make kernels for this GPU. Triton builds their launchers with Python's C headers."""
    compilers = filter(None, (os.environ.get("CC"), "gcc", "clang"))
    has_tools = any(map(shutil.which, compilers)) and Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_bfloat16(device) and has_tools and find_spec("triton") is not None


def gpu_obstacle(index: int = 0) -> str | None:
    """Why torch cannot use that GPU, and the cure. None if it can."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:  # torch gives its reason as a warning.
        is_available = torch.cuda.is_available()
    if not is_available:
        if not torch.backends.cuda.is_built():
            return f"torch {torch.__version__} is built without CUDA. Install a CUDA build of torch."
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in HIDING_ALL:
            return f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides every GPU."
        if not _has_gpu():
            return "torch finds no GPU, and this job has been given none."
        reason = f" ({str(caught[0].message).partition('. ')[0]})" if caught else ""
        return (
            f"torch cannot start CUDA {torch.version.cuda}{reason}. Update the NVIDIA driver and put its libraries on "
            "LD_LIBRARY_PATH, or install a torch that is built for an older CUDA."
        )
    if index >= (count := torch.cuda.device_count()):
        return f"torch sees {counted(count, 'GPU')}."
    if built_for := [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]:
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < min(built_for):
            return (
                f"torch {torch.__version__} needs compute capability {min(built_for) / 10}, and GPU {index} has "
                f"{major}.{minor}. Install a torch that is built for an older CUDA."
            )
    return None


def check_gpu_from_ray(*_: object) -> None:
    """In a task or an actor that Ray has given a GPU."""
    if obstacle := gpu_obstacle():
        raise UserError(f"On the node {socket.gethostname()}, Ray found a GPU, but {obstacle}")


def _has_gpu() -> bool:
    """By the driver's files, which a scheduler closes to the jobs that it gave no GPU."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in HIDING_ALL and any(
        os.access(file, os.R_OK | os.W_OK) for file in DEVICE_FILES.glob("nvidia[0-9]*")
    )
