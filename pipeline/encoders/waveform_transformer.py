"""wav2vec 2.0, HuBERT, WavLM and their kind: convolutions on the waveform, then a transformer."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers

from .base import SAMPLE_RATE, Encoder, Footprint
from .batching import run_in_batches, upload
from .checkpoints import count_bytes, fetch, has_safetensors, load_pretrained, transformers_files, without_weights
from .hub_sizes import hub_sizes

WINDOW_S = 30
SETTINGS_FILES = ("config.json", "preprocessor_config.json", "processor_config.json")
PICKLED_FILES = (*SETTINGS_FILES, "pytorch_model*")


class _Reached(Exception):
    """Leaves the library's forward pass with a layer's values, whatever it would do to them afterwards."""


class WaveformTransformer(Encoder):
    """Each clip runs alone: padding changes a group norm's statistics, and leaks through some positional layers."""

    name = "transformers"
    files = (*SETTINGS_FILES, "model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
    settings: ClassVar[dict[str, Any]] = {"padding": "none", "window_s": WINDOW_S}

    @classmethod
    def fetch(cls, model: str) -> Path:
        """HuBERT and WavLM were published without safetensors. torch reads their files without running code."""
        folder = fetch(model, cls.files)
        return folder if has_safetensors(folder) else fetch(model, PICKLED_FILES)

    @classmethod
    def download_bytes(cls, model: str) -> int:
        sizes = hub_sizes(model, cls.files)
        return sum((sizes if sizes.keys() - SETTINGS_FILES else hub_sizes(model, PICKLED_FILES)).values())

    @classmethod
    def _footprint(cls, model: str, layer: int | None = None) -> Footprint:
        config = _read_config(fetch(model, ["config.json"]), layer)
        network = without_weights(transformers.MODEL_MAPPING[type(config)], config)
        return Footprint(config.hidden_size, count_bytes(network, torch.float32), _frames_per_second(config))

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        config = _read_config(folder, layer := self.arguments.get("layer"))
        if not any((folder / name).exists() for name in SETTINGS_FILES[1:]):
            raise ValueError("it has no preprocessor_config.json, which says whether its input is normalised")
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
        if extractor.sampling_rate != SAMPLE_RATE:
            raise ValueError(f"it hears {extractor.sampling_rate} Hz, and encoders are given {SAMPLE_RATE}")
        network = load_pretrained(
            transformers.AutoModel, folder, torch.float32, None, config=config, trust_remote_code=False
        )
        if layer is not None:
            _stop_at(network.encoder, layer)
        self.network, self.normalises = network.to(self.device), bool(extractor.do_normalize)
        self.width, self.frames_per_second = config.hidden_size, _frames_per_second(config)
        self.hop, self.span = 1, 1  # In samples: from one frame to the next, and what one frame hears.
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            self.hop, self.span = self.hop * stride, self.span + (kernel - 1) * self.hop
        with torch.inference_mode():
            shape = self._forward([np.zeros(SAMPLE_RATE, np.float32)]).shape[1:]
        if shape != (expected := (self._num_frames(SAMPLE_RATE), self.width)):
            raise ValueError(f"it gives {tuple(shape)} for a second, not its convolutions' {expected}")
        weights, configuration = transformers_files(folder)
        return weights, [configuration, self.normalises]

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return [torch.cat(run_in_batches(self._windows(clip), self._forward, 1, self.device)) for clip in clips]

    def _num_frames(self, num_samples: int) -> int:
        return (num_samples - self.span) // self.hop + 1

    def _windows(self, clip: np.ndarray) -> list[np.ndarray]:
        """Of equal length, so that none lacks context. They overlap just enough to keep every frame in its place."""
        frames = self._num_frames(len(clip))
        count = math.ceil(frames * self.hop / (WINDOW_S * SAMPLE_RATE))
        starts = [frames * number // count * self.hop for number in range(count)]
        return [*(clip[start : end + self.span - self.hop] for start, end in pairwise(starts)), clip[starts[-1] :]]

    def _forward(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        [window] = windows
        audio = (window - window.mean()) / np.sqrt(window.var() + 1e-7) if self.normalises else window.copy()
        try:
            return self.network(upload(audio, self.device)[None]).last_hidden_state
        except _Reached as reached:
            return reached.args[0]


def _read_config(folder: Path, layer: int | None) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if not hasattr(config, "conv_stride"):
        raise ValueError(f"it is a {config.model_type} model, which does not hear the waveform as wav2vec 2.0 does")
    if layer is not None and layer > config.num_hidden_layers:
        raise ValueError(f"it has {config.num_hidden_layers} layers, so `layer` cannot be {layer}")
    # Otherwise it has a weight that only training uses, and that fine-tuned checkpoints lack.
    config.mask_time_prob = config.mask_feature_prob = 0.0
    return config


def _frames_per_second(config: Any) -> float:
    rate = SAMPLE_RATE / math.prod(config.conv_stride)
    return int(rate) if rate.is_integer() else rate


def _stop_at(encoder: Any, layer: int) -> None:
    """The output of that layer, before any final norm. 0 is what the first layer is given."""

    def stop(values: Any) -> None:
        raise _Reached(values[0] if isinstance(values, tuple) else values)

    encoder.layers = encoder.layers[: max(layer, 1)]
    if layer:
        encoder.layers[-1].register_forward_hook(lambda _, __, output: stop(output))
    else:
        encoder.layers[0].register_forward_pre_hook(lambda _, inputs: stop(inputs))
