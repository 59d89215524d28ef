"""A trained model on disk: one safetensors file, whose header holds all that enhancement needs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ..pipeline.files import write_atomically
from ..recipes.errors import UserError
from .config import Config
from .models.flow_model import FlowModel

FORMAT_VERSION = 1
WEIGHTS = "model.safetensors"
HEADER_KEY = "noisemill"


@dataclass(frozen=True)
class RunInfo:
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


def save_checkpoint(run: Path, model: FlowModel, info: RunInfo) -> None:
    header = {"format_version": FORMAT_VERSION, **TypeAdapter(RunInfo).dump_python(info, mode="json")}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()}
    with write_atomically(run / WEIGHTS) as file:
        file.write(save(tensors, {HEADER_KEY: json.dumps(header)}))


def load_checkpoint(run: Path) -> tuple[FlowModel, RunInfo]:
    """`run` is a run folder, or its weights file."""
    path = run if run.is_file() else run / WEIGHTS
    if not path.is_file():
        raise UserError(f"{run} has no {WEIGHTS}. Give the --out folder of `noisemill train`.")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            if (version := header.pop("format_version")) != FORMAT_VERSION:
                raise UserError(f"{path} has format {version}, and this noisemill reads {FORMAT_VERSION}. Upgrade it.")
            info = TypeAdapter(RunInfo).validate_python(header)
            model = info.new_model()
            model.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{path} is damaged, or is not a noisemill checkpoint ({cause}).") from None
    return model.eval(), info
