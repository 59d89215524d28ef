"""Checkpoints on disk: safetensors files with a JSON header, so that loading one runs no code."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ..pipeline.files import write_atomically
from ..recipes.errors import UserError
from .config import Config
from .models.flow_model import FlowModel

FORMAT_VERSION = 2  # Format 1 differs only in having fewer config keys, whose defaults hold.
WEIGHTS, BEST, STATE = "model.safetensors", "best.safetensors", "state.safetensors"
HEADER_KEY = "noisemill"

T = TypeVar("T")


@dataclass(frozen=True)
class RunInfo:
    """The header of a model's weights: all else that enhancement needs."""

    config: Config
    encoders: dict[str, dict[str, Any]]  # As in dataset.json, for the kinds that the model uses.
    # The levels of the dataset's inputs. The encoders heard audio as stored, so only these are familiar.
    encoder_level_dbfs: tuple[float, float]
    longest_seconds: float  # Of the training samples.
    dataset_fingerprints: dict[str, str]
    step: int
    total_steps: int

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


def save_checkpoint(run: Path, model: FlowModel, info: RunInfo, name: str = WEIGHTS) -> None:
    write_tensors(run / name, model.state_dict(), info)


def weights_file(run: Path) -> Path:
    """`run` is a run folder, or one of its weights files."""
    path = run if run.is_file() else run / WEIGHTS
    if not path.is_file():
        raise UserError(f"{run} has no {WEIGHTS}. Give the --out folder of `noisemill train`.")
    if path.name == STATE:
        raise UserError(f"{path} is for continuing the run. Give its folder, or the {BEST} in it.")
    return path


def load_checkpoint(run: Path) -> tuple[FlowModel, RunInfo]:
    info = read_header(path := weights_file(run), RunInfo)
    with explain_damage(path):
        model = info.new_model()
        model.load_state_dict(load_file(path))
    return model.eval(), info


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: RunInfo | RunState) -> None:
    values = {"format_version": FORMAT_VERSION, **TypeAdapter(type(header)).dump_python(header, mode="json")}
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as file:
        file.write(save(on_cpu, {HEADER_KEY: json.dumps(values)}))


def read_header(path: Path, schema: type[T]) -> T:
    with explain_damage(path), safe_open(path, framework="pt") as file:
        header = json.loads((file.metadata() or {})[HEADER_KEY])
        if (version := header.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise UserError(f"{path} has format {version}, and this noisemill reads 1 to {FORMAT_VERSION}. Upgrade it.")
        return TypeAdapter(schema).validate_python(header)


@contextmanager
def explain_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        cause = textwrap.shorten(str(error), 160)
        raise UserError(f"{path} is damaged, or is not a noisemill checkpoint ({cause}).") from None
