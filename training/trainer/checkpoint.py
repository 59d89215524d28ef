"""Checkpoints on disk: safetensors files with a JSON header, so that loading one runs no code."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, TypeVar

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import load_file, save
from torch import Tensor

from ...common.errors import UserError
from ...common.files import Location, local_copy, write_atomically
from ...pipeline.dataset.records.description import with_storage
from ..models.flow_model import FlowModel
from ..models.settings import MOST_WIDTH
from .config import Config
from .file_names import BEST, STATE, WEIGHTS
from .header import BLANKS, FORMAT_VERSION, HEADER_BUFFER_BYTES, HEADER_KEY, LENGTH_BYTES, explain_damage, read_values

RECURRENT_WINDOW_SECONDS = 12  # A recurrent network gains from more context than it trained on.

T = TypeVar("T")


@dataclass(frozen=True)
class RunInfo:
    """The header of a model's weights: all else that enhancement needs."""

    config: Config
    encoders: dict[str, dict[str, Any]]  # As in dataset.json, for the kinds that the model uses.
    # The levels of the training inputs. The encoders were given audio as stored, so only these are familiar.
    encoder_level_dbfs: tuple[float, float]
    longest_seconds: float  # Of the training samples, as the encoders were given them.
    dataset_fingerprints: dict[str, str]
    step: int
    total_steps: int
    groups_sha256: str | None = None  # Of the run's record of what it trained on.
    data: tuple[dict[str, Any], ...] = ()  # What `summary.describe_data` says. Older runs do not record it.

    def __post_init__(self) -> None:
        if not 0 < self.longest_seconds < math.inf:
            raise ValueError(f"longest_seconds must be above 0, not {self.longest_seconds}.")
        for kind in self.config.model.embeddings:
            if (width := self.encoders[kind]["width"]) not in range(1, 4 * MOST_WIDTH + 1):
                raise ValueError(f"the {kind} encoder's width must be between 1 and {4 * MOST_WIDTH:,}, not {width}.")

    @property
    def window_seconds(self) -> float:
        """What enhancement solves at once: the longest stretch that attention or an encoder saw in training."""
        seen = min(self.longest_seconds, self.config.data.crop_seconds or math.inf)
        model = self.config.model
        return max(seen, RECURRENT_WINDOW_SECONDS) if model.band_split and not model.input_embeddings else seen

    def new_model(self) -> FlowModel:
        return FlowModel(self.config.model, {kind: identity["width"] for kind, identity in self.encoders.items()})


@dataclass
class RunState:
    """The header of the file that a run continues from. Random draws follow from the seed and the step."""

    info: RunInfo
    loader: dict[str, Any]
    world_size: int
    init_from: str | None
    last_log: dict[str, Any]
    best_step: int | None = None
    best_loss: float | None = None


def save_checkpoint(run: Location, model: FlowModel, info: RunInfo, name: str = WEIGHTS) -> None:
    write_tensors(run / name, model.state_dict(), info)


def weights_file(run: Location) -> Location:
    """`run` is a run folder, or one of its weights files."""
    path = run if run.is_file() else run / WEIGHTS
    if not path.is_file():
        raise UserError(f"{run} has no {WEIGHTS}. Give the --out folder of `noisemill train`.")
    if path.name == STATE:
        raise UserError(f"{path} is for continuing the run. Give its folder, or the {BEST} in it.")
    return path


def load_checkpoint(run: Location) -> tuple[FlowModel, RunInfo]:
    info, tensors = read_tensors(path := weights_file(run), RunInfo)
    with explain_damage(path):
        # Without data, so that memory follows the file's size and not what its header claims.
        with torch.device("meta"):
            model = info.new_model()
        weights = {name: tensor.to(torch.float32, copy=True) for name, tensor in tensors.items()}
        model.load_state_dict(weights, assign=True)
    return model.eval(), info


def write_tensors(path: Location, tensors: Mapping[str, Tensor], header: RunInfo | RunState) -> None:
    values = {"format_version": FORMAT_VERSION, **BLANKS, **TypeAdapter(type(header)).dump_python(header, mode="json")}
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = memoryview(save(on_cpu, {HEADER_KEY: json.dumps(values)}))
    end = LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")
    head, body = bytes(content[:end]), content[end:]
    head = head.replace(BLANKS["tensors_sha256"].encode(), hashlib.sha256(body).hexdigest().encode(), 1)
    head = head.replace(BLANKS["header_sha256"].encode(), hashlib.sha256(head).hexdigest().encode(), 1)
    with write_atomically(path) as file:
        file.writelines([head, body])


def read_header(path: Location, schema: type[T]) -> T:
    with explain_damage(path), path.open("rb", HEADER_BUFFER_BYTES) as file:
        return _read_header(path, file, schema)[0]


def read_tensors(path: Location, schema: type[T]) -> tuple[T, dict[str, Tensor]]:
    with explain_damage(path), local_copy(path) as copy, copy.open("rb") as file:
        header, sha256 = _read_header(path, file, schema)
        if sha256 is not None and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise ValueError("the checksum of its tensors differs")
        return header, load_file(copy)


def _read_header(path: Location, file: IO[bytes], schema: type[T]) -> tuple[T, str | None]:
    """The header, and the checksum of the rest of `file` if its format has one."""
    values, tensors_sha256, _ = read_values(path, file)
    try:
        return TypeAdapter(schema).validate_python(_migrated(values)), tensors_sha256
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "header"
        raise ValueError(f"{key}: {first['msg'].removeprefix('Value error, ').rstrip('.')}") from None


def _migrated(header: dict[str, Any]) -> dict[str, Any]:
    """Format 2 cropped the loader's batches of whole samples, and only if the model had no semantic embedding."""
    info = header.get("info", header)
    info["encoders"] = with_storage(info["encoders"])
    match info:
        case {"config": {"augmentation": {"crop_seconds": float() | int()} as augmentation, "model": model}}:
            if model["semantic"]:
                del augmentation["crop_seconds"]
            elif "loader" in header:  # Batches of crops are others, so the position within the epoch is lost.
                header["loader"] = {"epoch": header["loader"]["epoch"]}
    return header
