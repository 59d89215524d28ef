"""The libraries' own forward passes, at their best, on the checkpoints of random_checkpoints.py."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
import yaml
from random_checkpoints import RATE

Clips = Sequence[np.ndarray]
Encode = Callable[..., list[np.ndarray]]

# Relative error. bfloat16 rounds by 0.4% at each step, and a GPU's convolutions run in TF32.
QWEN_TOLERANCE = 0.08
CAMPPLUS_TOLERANCE = {"cpu": 1e-3, "cuda": 5e-2}


def largest_error(ours: Sequence[np.ndarray], stock: Sequence[np.ndarray]) -> float:
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, stock, strict=True)]))


def stock_qwen2_audio(folder: Path, device: torch.device, dtype: torch.dtype = torch.bfloat16) -> Encode:
    """No head, batches sorted by length, and features computed on the device."""
    network = transformers.Qwen2AudioForConditionalGeneration.from_pretrained(folder, dtype=dtype).model.to(device)
    extractor, audio_token = (
        transformers.WhisperFeatureExtractor.from_pretrained(folder),
        network.config.audio_token_index,
    )

    @torch.inference_mode()
    def encode(clips: Clips, batch_size: int = 1) -> list[np.ndarray]:
        order, outputs = sorted(range(len(clips)), key=lambda number: len(clips[number])), {}
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            features = extractor(
                [clips[number] for number in batch],
                sampling_rate=RATE,
                return_attention_mask=True,
                return_tensors="pt",
                device=str(device),
            )
            counts = (features.attention_mask.sum(dim=1) + 1) // 4
            is_token = torch.arange(int(counts.max()) + 1) <= counts[:, None]
            ids = audio_token * is_token
            ids[:, 0] = audio_token + 1
            hidden = network(
                input_ids=ids.to(device),
                attention_mask=is_token.long().to(device),
                input_features=features.input_features.to(device, dtype),
                feature_attention_mask=features.attention_mask.to(device),
                use_cache=False,
            ).last_hidden_state
            for number, row, count in zip(batch, hidden.float().cpu().numpy(), counts.tolist(), strict=True):
                outputs[number] = row[1 : count + 1]
        return [outputs[number] for number in range(len(clips))]

    return encode


def stock_campplus(folder: Path, device: torch.device) -> Encode:
    """A clip at a time, since padding changes funasr's embedding."""
    from funasr.models.campplus.model import CAMPPlus
    from funasr.models.campplus.utils import extract_feature

    options = yaml.safe_load(config.read_bytes())["model_conf"] if (config := folder / "config.yaml").exists() else {}
    (weights,) = *folder.glob("*.pt"), *folder.glob("*.bin")
    network = CAMPPlus(**{**options, "memory_efficient": False})
    network.load_state_dict(torch.load(weights, map_location="cpu"))
    network.eval().to(device)

    @torch.inference_mode()
    def encode(clips: Clips) -> list[np.ndarray]:
        return [network(extract_feature([torch.from_numpy(clip)])[0].to(device))[0].cpu().numpy() for clip in clips]

    return encode
