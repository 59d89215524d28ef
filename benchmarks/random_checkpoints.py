"""Checkpoints of the real Qwen2-Audio and CAM++ classes with random weights, and clips to give them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

RATE = 16000
NARROW_CAMPPLUS = {"embedding_size": 24, "growth_rate": 4, "bn_size": 2, "init_channels": 16}


def make_clips(seconds: Sequence[float], seed: int = 0) -> list[np.ndarray]:
    """Buzzes that glide and swell, in noise."""
    rng, clips = np.random.default_rng(seed), []
    for duration_s in seconds:
        time_s = np.arange(round(duration_s * RATE), dtype=np.float32) / RATE
        pitch_hz = rng.uniform(90, 240) * (1 + 0.2 * np.sin(rng.uniform(2, 5) * time_s))
        buzz = (np.cumsum(pitch_hz, dtype=np.float64) / RATE % 1 - 0.5) * np.sin(rng.uniform(3, 9) * time_s) ** 2
        noise = rng.uniform(0.0003, 0.003) * rng.standard_normal(len(time_s), np.float32)
        clips.append((0.3 * buzz + noise).astype(np.float32))
    return clips


def qwen2_audio_config(tiny: bool, layers: int | None = None) -> Any:
    """That of Qwen2-Audio-7B, or a narrow one. `layers` is of the audio encoder and of the language model each."""
    audio = {"d_model": 32, "encoder_attention_heads": 2, "encoder_ffn_dim": 64} if tiny else {}
    text = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2} if tiny else {}
    layers = layers or (2 if tiny else 32)
    text |= {"num_hidden_layers": layers, "intermediate_size": 64 if tiny else 11008}
    return transformers.Qwen2AudioConfig(
        audio_config={"model_type": "qwen2_audio_encoder", "encoder_layers": layers, **audio},
        text_config={"model_type": "qwen2", "rms_norm_eps": 1e-5, "vocab_size": 64 if tiny else 156032, **text},
        audio_token_index=60 if tiny else 151646,
    )


def write_qwen2_audio(scratch: Path, tiny: bool, device: torch.device, layers: int | None = None) -> Path:
    """The checkpoint's folder, which is written only once. At full size it takes 17 GB, drawn on `device`."""
    if not (folder := scratch / "qwen2-audio").exists():
        torch.manual_seed(0)
        network_class, config = transformers.Qwen2AudioForConditionalGeneration, qwen2_audio_config(tiny, layers)
        with device:
            network = network_class._from_config(config, dtype=torch.bfloat16)
        network.save_pretrained(staged := folder.with_suffix(".partial"), max_shard_size="4GB")
        transformers.WhisperFeatureExtractor(feature_size=128).save_pretrained(staged)
        staged.rename(folder)
    return folder


def write_campplus(scratch: Path, tiny: bool) -> Path:
    """The checkpoint's folder, which is written only once."""
    if not (folder := scratch / "campplus").exists():
        from funasr.models.campplus.model import CAMPPlus
        from funasr.models.campplus.utils import extract_feature

        torch.manual_seed(0)
        options = NARROW_CAMPPLUS if tiny else {}
        network = CAMPPlus(**options, memory_efficient=False)
        # Without real batch statistics, a random network maps every clip to one vector.
        for module in network.modules():
            if hasattr(module, "momentum"):
                module.momentum = None
        with torch.no_grad():
            network(extract_feature(list(map(torch.from_numpy, make_clips([3] * 8, seed=1))))[0])
        (staged := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        torch.save(network.state_dict(), staged / "model.pt")
        (staged / "config.yaml").write_text(f"model_conf: {options}\n")
        staged.rename(folder)
    return folder


def write_encoders(scratch: Path, tiny: bool, device: torch.device) -> dict[str, dict[str, str]]:
    """Both, as a recipe's `embeddings`."""
    return {
        "semantic": {"encoder": "qwen2-audio", "model": str(write_qwen2_audio(scratch, tiny, device))},
        "speaker": {"encoder": "campplus", "model": str(write_campplus(scratch, tiny))},
    }
