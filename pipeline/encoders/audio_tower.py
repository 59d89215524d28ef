"""Runs a Whisper-style encoder, which Qwen2-Audio also has, on a clip's own frames instead of 30 s of padding."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import gelu
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperFeatureExtractor

from .base import SAMPLE_RATE

HOP = 160
WINDOW = 30 * SAMPLE_RATE
# The convolutions look two frames past the end, and those frames also count towards the log-mel floor.
LOOKAHEAD = 2 * HOP
# Padded audio per forward pass. A CPU gains nothing from large batches, and pays for their padding.
BATCH_SAMPLES = {"cpu": 10 * SAMPLE_RATE, "cuda": 120 * SAMPLE_RATE}


def num_positions(num_samples: int) -> int:
    return (-(-num_samples // HOP) + 1) // 2


class AudioTower:
    def __init__(self, network: Any, folder: Path) -> None:
        self.network = network
        self.extractor = WhisperFeatureExtractor.from_pretrained(folder)
        self.front_end = {key: getattr(self.extractor, key) for key in ("feature_size", "n_fft", "dither")}
        found = (self.extractor.feature_size, self.extractor.sampling_rate, self.extractor.hop_length)
        expected = (network.conv1.in_channels, SAMPLE_RATE, HOP)
        if found != expected or self.extractor.dither:
            raise ValueError(f"its feature extractor's bins, rate and hop are {found}, not {expected} without dither")

    def convolve(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        """(batch, positions, width), of which each window's first `num_positions` are valid."""
        weight = self.network.conv1.weight
        features = pad_sequence([self._log_mel(window) for window in windows], batch_first=True)
        hidden = gelu(self.network.conv1(features.to(weight.device, weight.dtype).transpose(1, 2)))
        hidden = gelu(self.network.conv2(hidden)).transpose(1, 2)
        return hidden[:, : num_positions(max(map(len, windows)))]

    def transform(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        """As `convolve`, after the transformer layers and before the final norm."""
        hidden = self.convolve(windows)
        hidden = hidden + self.network.embed_positions.weight[: hidden.shape[1]]
        lengths = torch.tensor([num_positions(len(window)) for window in windows], device=hidden.device)
        is_valid = torch.arange(hidden.shape[1], device=hidden.device) < lengths[:, None]
        mask = None if is_valid.all() else is_valid[:, None, None, :]
        for layer in self.network.layers:
            hidden = layer(hidden, mask)
        return hidden

    def _log_mel(self, window: np.ndarray) -> torch.Tensor:
        padded_length = min(WINDOW, -(-len(window) // HOP) * HOP + LOOKAHEAD)
        padded = np.pad(window, (0, padded_length - len(window)))
        features = self.extractor(padded, sampling_rate=SAMPLE_RATE, padding="do_not_pad", return_tensors="pt")
        return features["input_features"][0].T


def encode_in_windows(
    clips: Sequence[np.ndarray],
    forward: Callable[[Sequence[np.ndarray]], torch.Tensor],
    num_frames: Callable[[int], int],
    device: torch.device,
) -> list[torch.Tensor]:
    """Cuts clips into 30 s windows, batches those by length, and joins each clip's valid frames again."""
    windows = {
        (number, start): window
        for number, clip in enumerate(clips)
        for start in range(0, len(clip), WINDOW)
        if num_frames(len(window := clip[start : start + WINDOW]))
    }
    waiting = sorted(windows, key=lambda place: -len(windows[place]))
    frames = {}
    while waiting:
        size = max(BATCH_SAMPLES.get(device.type, WINDOW) // len(windows[waiting[0]]), 1)
        batch, waiting = waiting[:size], waiting[size:]
        for place, output in zip(batch, forward([windows[place] for place in batch]), strict=True):
            frames[place] = output[: num_frames(len(windows[place]))].cpu()
    parts: list[list[torch.Tensor]] = [[] for _ in clips]
    for place in windows:
        parts[place[0]].append(frames[place])
    return [torch.cat(own) for own in parts]
