"""Qwen2-Audio: the language model's last layer at the audio positions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers

from .audio_tower import AudioTower, encode_in_windows, num_positions
from .base import Encoder, Footprint
from .checkpoints import compute_dtype, count_bytes, load_pretrained, read_config, transformers_files

# transformers 5.17 saves the language model one level deeper than the hub has it, and only its full class reads that.
KEY_MAPPING = {r"^language_model\.model\.model\.": "language_model."}


class Qwen2Audio(Encoder):
    name = "qwen2-audio"
    frames_per_second = 25
    settings: ClassVar[dict[str, Any]] = {"layer": "language_model.last", "prefix": "<|audio_bos|>", "window_s": 30}

    @classmethod
    def _footprint(cls, model: str) -> Footprint:
        config = read_config(model, "qwen2_audio")
        with torch.device("meta"):
            network = transformers.Qwen2AudioModel(config)
        return Footprint(config.text_config.hidden_size, count_bytes(network, compute_dtype(config)))

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        config = read_config(str(folder), "qwen2_audio")
        self.network = load_pretrained(
            transformers.Qwen2AudioModel, folder, compute_dtype(config), key_mapping=KEY_MAPPING
        )
        self.network.to(self.device)
        self.tower = AudioTower(self.network.audio_tower, folder)
        self.width = config.text_config.hidden_size
        # <|audio_bos|> follows <|AUDIO|> in the vocabulary, and only the latter is in the config.
        self.prefix = self.network.language_model.get_input_embeddings().weight[config.audio_token_index + 1]
        weights, configuration = transformers_files(folder)
        return weights, [configuration, self.tower.front_end]

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        return encode_in_windows(clips, self._forward, lambda length: num_positions(length) // 2, self.device)

    def _forward(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        tower = self.network.audio_tower
        pooled = tower.avg_pooler(self.tower.transform(windows).transpose(1, 2)).transpose(1, 2)
        audio = self.network.multi_modal_projector(tower.layer_norm(pooled))
        tokens = torch.cat([self.prefix.expand(len(windows), 1, -1), audio], dim=1)
        # The model is causal and the padding comes last, so it needs no mask.
        return self.network.language_model(inputs_embeds=tokens, use_cache=False).last_hidden_state[:, 1:]
