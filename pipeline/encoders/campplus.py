"""CAM++ speaker embeddings, through funasr's network and front end."""

import io
import json
import logging
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import yaml

from .base import SAMPLE_RATE, Encoder, Footprint
from .checkpoints import fetch

OUTPUT_WEIGHT = "xvector.dense.linear.weight"
BATCH_SAMPLES = 48 * SAMPLE_RATE


class CampPlus(Encoder):
    name = "campplus"
    files = ("*.json", "*.yaml", "*.bin", "*.pt")
    settings: ClassVar[dict[str, Any]] = {"front_end": "kaldi-fbank-80", "dither": 0, "mean_removed": True}

    @classmethod
    def _footprint(cls, model: str) -> Footprint:
        state = _read_state(_find_weights(fetch(model, cls.files)))
        return Footprint(len(state[OUTPUT_WEIGHT]), sum(tensor.nbytes for tensor in state.values()))

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        weights = _find_weights(folder)
        state = _read_state(weights)
        self.width = len(state[OUTPUT_WEIGHT])
        config = folder / "config.yaml"
        options = yaml.safe_load(config.read_bytes()).get("model_conf", {}) if config.exists() else {}
        options = {**options, "embedding_size": self.width, "output_level": "segment"}
        # Not funasr's AutoModel, which keeps random weights when some are missing and reseeds the global generators.
        network_class, self._extract_features = _import_funasr()
        self.network = network_class(**options)
        self.network.load_state_dict(state, strict=True)
        self.network.eval().requires_grad_(False).to(self.device)
        return [weights], options

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        # Its pooling has no mask, so only clips of one length share a batch.
        by_length = defaultdict(list)
        for number, clip in enumerate(clips):
            by_length[len(clip)].append(number)
        embeddings: dict[int, torch.Tensor] = {}
        for length, numbers in by_length.items():
            size = max(BATCH_SAMPLES // length, 1)
            for start in range(0, len(numbers), size):
                batch = numbers[start : start + size]
                features, *_ = self._extract_features([torch.from_numpy(clips[number]) for number in batch])
                embeddings.update(zip(batch, self.network(features.to(self.device)), strict=True))
        return [embeddings[number] for number in range(len(clips))]


def _find_weights(folder: Path) -> Path:
    index = folder / "configuration.json"
    if index.exists() and (name := json.loads(index.read_bytes()).get("file_path_metas", {}).get("init_param")):
        return folder / name
    found = [path for path in folder.iterdir() if path.suffix in (".bin", ".pt") and not path.name.startswith("._")]
    if len(found) != 1:
        raise ValueError(f"expected one .bin or .pt file of weights, and found {len(found)}")
    return found[0]


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    state = torch.load(path, map_location="cpu", weights_only=True)
    if OUTPUT_WEIGHT not in state:
        raise ValueError(f"{path.name} has no {OUTPUT_WEIGHT}, so it is not a CAM++ state dict")
    return state


def _import_funasr() -> tuple[Any, Any]:
    """Importing funasr prints a notice, takes over the root logger and silences all warnings."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        from funasr.models.campplus.model import CAMPPlus
        from funasr.models.campplus.utils import extract_feature
    root.setLevel(level)
    root.handlers = handlers
    return CAMPPlus, extract_feature
