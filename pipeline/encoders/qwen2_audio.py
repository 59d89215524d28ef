"""Qwen2-Audio: the language model's last layer at the audio positions."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers

from .audio_tower import WINDOW, AudioTower, encode_in_windows, num_positions
from .base import Encoder, Footprint
from .checkpoints import compute_dtype, count_bytes, load_pretrained, read_config, transformers_files, without_weights
from .language_model import LanguageModel
from .packing import Packing
from .wide_products import wide_products

# transformers 5.17 saves the language model one level deeper than the hub has it, and only its full class reads that.
KEY_MAPPING = {r"^language_model\.model\.model\.": "language_model."}


def num_tokens(num_samples: int) -> int:
    return num_positions(num_samples) // 2


class Qwen2Audio(Encoder):
    name = "qwen2-audio"
    frames_per_second = 25
    settings: ClassVar[dict[str, Any]] = {"layer": "language_model.last", "prefix": "<|audio_bos|>", "window_s": 30}

    @classmethod
    def _footprint(cls, model: str) -> Footprint:
        config = read_config(model, "qwen2_audio")
        network = without_weights(transformers.Qwen2AudioModel, config)
        return Footprint(config.text_config.hidden_size, count_bytes(network, compute_dtype(config)))

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        config = read_config(str(folder), "qwen2_audio")
        text = config.text_config
        if "sliding_attention" in text.layer_types and text.sliding_window <= num_tokens(WINDOW):
            raise ValueError("its language model attends through a sliding window, which Qwen2-Audio's does not")
        if compute_dtype(config) != torch.bfloat16:  # FlashAttention has no float32.
            self.options = replace(self.options, packed_attention=False)
        network = load_pretrained(transformers.Qwen2AudioModel, folder, compute_dtype(config), key_mapping=KEY_MAPPING)
        self.network, self.width = network.to(self.device), text.hidden_size
        extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
        self.tower = AudioTower(network.audio_tower, extractor, self.options)
        self.language_model = LanguageModel(network.language_model, self.options)
        # <|audio_bos|> follows <|AUDIO|> in the vocabulary, and only the latter is in the config.
        self.prefix = network.language_model.get_input_embeddings().weight[config.audio_token_index + 1]
        weights, configuration = transformers_files(folder)
        return weights, [configuration, self.tower.front_end]

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        with nullcontext() if self.options.compile else wide_products(self.device, self.prefix.dtype):
            return encode_in_windows(clips, self._forward, num_tokens, self.device)

    def _forward(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        tower = self.network.audio_tower
        pooled = tower.avg_pooler(self.tower.transform(windows).transpose(1, 2)).transpose(1, 2)
        audio = self.network.multi_modal_projector(tower.layer_norm(pooled))
        packing = Packing([1 + num_tokens(len(window)) for window in windows], self.device, self.options)
        tokens = packing.pack(torch.cat([self.prefix.expand(len(windows), 1, -1), audio], dim=1))
        return packing.pad(self.language_model(tokens, packing))[:, 1:]
