"""The light encoders, both made from Whisper's audio encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers

from .audio_tower import AudioTower, encode_in_windows, num_positions
from .base import Encoder, Footprint
from .checkpoints import count_bytes, load_pretrained, read_config, transformers_files, without_weights

LEVEL_DBFS = -25


def at_fixed_level(clip: np.ndarray) -> np.ndarray:
    rms = np.sqrt(np.mean(np.square(clip, dtype=np.float64)))
    return (clip * (10 ** (LEVEL_DBFS / 20) / max(rms, 1e-8))).astype(np.float32)


class Whisper(Encoder):
    """The encoder's last layer. It sees the clip alone, where Whisper itself also attends to 30 s of padding."""

    name = "whisper"
    frames_per_second: float | None = 50
    files = (
        "config.json",
        "preprocessor_config.json",
        "model.safetensors",
        "model.safetensors.index.json",
        "model-*-of-*.safetensors",
    )
    settings: ClassVar[dict[str, Any]] = {
        "layer": "encoder.last",
        "padding": "none",
        "level_dbfs": LEVEL_DBFS,
        "window_s": 30,
    }
    values_per_channel: ClassVar[int] = 1

    @classmethod
    def _footprint(cls, model: str) -> Footprint:
        config = read_config(model, "whisper")
        network = without_weights(transformers.WhisperModel, config).encoder
        return Footprint(cls.values_per_channel * config.d_model, count_bytes(network, torch.float32))

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        self.width = self.values_per_channel * read_config(str(folder), "whisper").d_model
        network = load_pretrained(transformers.WhisperModel, folder, torch.float32).encoder
        self.tower = AudioTower(
            network.to(self.device), transformers.WhisperFeatureExtractor.from_pretrained(folder), self.options
        )
        weights, configuration = transformers_files(folder)
        return weights, [configuration, self.tower.front_end]

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return encode_in_windows(list(map(at_fixed_level, clips)), self._forward, num_positions, self.device)

    def _forward(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        return self.tower.network.layer_norm(self.tower.transform(windows))


class WhisperStats(Whisper):
    """The mean and deviation over time of the convolutions' output. The transformer layers discard the voice."""

    name = "whisper-stats"
    frames_per_second = None
    settings: ClassVar[dict[str, Any]] = {
        "layer": "encoder.conv2",
        "pooling": "mean,std",
        "level_dbfs": LEVEL_DBFS,
        "window_s": 30,
    }
    values_per_channel = 2

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return [torch.cat([frames.mean(dim=0), frames.std(dim=0)]) for frames in super()._encode(clips)]

    def _forward(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        return self.tower.convolve(windows)
