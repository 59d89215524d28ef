"""CAM++ speaker embeddings, from checkpoints of funasr's network."""

import json
from collections.abc import Callable, Sequence
from importlib.metadata import distribution
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import yaml

from .base import SAMPLE_RATE, Encoder, Footprint
from .batching import run_in_batches, upload
from .campplus_network import CampPlusNetwork
from .checkpoints import fetch
from .fbank import Fbank

OUTPUT_WEIGHT = "xvector.dense.linear.weight"
# A CPU is fastest while a batch stays in its cache. A GPU needs enough work to hide a thousand kernel launches.
BATCH_SAMPLES = {"cpu": 16 * SAMPLE_RATE, "cuda": 720 * SAMPLE_RATE}
USUAL_ACTIVATION = "batchnorm-relu"
DENSE_BLOCKS = ((12, 1), (24, 2), (16, 2))  # Layers and dilation.


class CampPlus(Encoder):
    """A folder holds one .bin or .pt state dict, with funasr's config.yaml and configuration.json if it has them."""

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
        network = _assemble(**options)
        network.load_state_dict(state, strict=True)
        network.eval().requires_grad_(False).to(self.device)
        is_usual = options.get("config_str", USUAL_ACTIVATION) == USUAL_ACTIVATION
        self._forward = CampPlusNetwork(network, self.device) if is_usual else _clip_by_clip(network, self.device)
        return [weights], options

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        budget_samples = BATCH_SAMPLES.get(self.device.type, BATCH_SAMPLES["cpu"])
        return run_in_batches(clips, self._forward, budget_samples, self.device)


def _clip_by_clip(network: Any, device: torch.device) -> Callable[[Sequence[np.ndarray]], torch.Tensor]:
    """The forward pass of funasr's layers, whose pooling has no mask."""
    fbank = Fbank(device)

    def forward(clips: Sequence[np.ndarray]) -> torch.Tensor:
        features = (fbank(upload(clip.copy(), device)) for clip in clips)
        return torch.cat([network((frames - frames.mean(dim=0)).T[None]) for frames in features])

    return forward


def _find_weights(folder: Path) -> Path:
    index = folder / "configuration.json"
    if index.exists() and (name := json.loads(index.read_bytes()).get("file_path_metas", {}).get("init_param")):
        return folder / name
    candidates = [
        path for path in folder.iterdir() if path.suffix in (".bin", ".pt") and not path.name.startswith("._")
    ]
    if len(candidates) != 1:
        raise ValueError(f"expected one .bin or .pt file of weights, and found {len(candidates)}")
    return candidates[0]


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    state = torch.load(path, map_location="cpu", weights_only=True)
    if OUTPUT_WEIGHT not in state:
        raise ValueError(f"{path.name} has no {OUTPUT_WEIGHT}, so it is not a CAM++ state dict")
    return state


def _assemble(
    embedding_size: int,
    feat_dim: int = 80,
    growth_rate: int = 32,
    bn_size: int = 4,
    init_channels: int = 128,
    config_str: str = USUAL_ACTIVATION,
    **_: Any,
) -> torch.nn.Sequential:
    """(batch, mels, frames) to (batch, width). The arguments and the layers' names are those of the checkpoints."""
    layers = _funasr_layers()
    network = torch.nn.Sequential()
    network.head = head = layers.FCM(feat_dim=feat_dim)
    network.xvector = trunk = torch.nn.Sequential()
    trunk.tdnn = layers.TDNNLayer(head.out_channels, init_channels, 5, stride=2, padding=2, config_str=config_str)
    width = init_channels
    for number, (depth, dilation) in enumerate(DENSE_BLOCKS, start=1):
        block = layers.CAMDenseTDNNBlock(
            depth, width, growth_rate, bn_size * growth_rate, 3, dilation=dilation, config_str=config_str
        )
        grown = width + depth * growth_rate
        width = grown // 2
        trunk.add_module(f"block{number}", block)
        trunk.add_module(f"transit{number}", layers.TransitLayer(grown, width, bias=False, config_str=config_str))
    trunk.out_nonlinear = layers.get_nonlinear(config_str, width)
    trunk.stats = layers.StatsPool()
    trunk.dense = layers.DenseLayer(2 * width, embedding_size, config_str="batchnorm_")
    return network


def _funasr_layers() -> Any:
    """One file, which needs only torch.

    `import funasr` takes seconds and the root logger, and imports kaldiio, whose licence allows evaluation only.
    """
    path = distribution("funasr").locate_file("funasr/models/campplus/components.py")
    spec: Any = spec_from_file_location("funasr_campplus_layers", str(path))
    spec.loader.exec_module(module := module_from_spec(spec))
    return module
