"""Runs a Whisper-style encoder, which Qwen2-Audio also has, on a clip's own frames instead of 30 s of padding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import gelu

from .base import SAMPLE_RATE
from .batching import run_in_batches, upload
from .options import Options
from .packing import Packing
from .projections import Projection, fused

HOP = 160
WINDOW = 30 * SAMPLE_RATE
# The convolutions look two frames past the end, and those frames also count towards the log-mel floor.
LOOKAHEAD = 2 * HOP
# Padded audio per forward pass: 750 of Qwen2-Audio's tokens, or all of a build's chunk.
BATCH_SAMPLES = {"cpu": 30 * SAMPLE_RATE, "cuda": 720 * SAMPLE_RATE}


def num_positions(num_samples: int) -> int:
    return (-(-num_samples // HOP) + 1) // 2


class AudioTower:
    def __init__(self, network: Any, extractor: Any, options: Options) -> None:
        """`network` is on its device already. `extractor` is its `WhisperFeatureExtractor`."""
        self.network, self.device = network, network.conv1.weight.device
        self.front_end = {key: getattr(extractor, key) for key in ("feature_size", "n_fft", "dither")}
        stated = (extractor.feature_size, extractor.sampling_rate, extractor.hop_length)
        expected = (network.conv1.in_channels, SAMPLE_RATE, HOP)
        if stated != expected or extractor.dither:
            raise ValueError(f"its feature extractor's bins, rate and hop are {stated}, not {expected} without dither")
        self.stft_window = torch.hann_window(extractor.n_fft, device=self.device)
        self.mel_filters = torch.from_numpy(extractor.mel_filters.T).float().to(self.device)
        self.options, self.layers = options, list(map(_EncoderLayer, network.layers))
        self._before, self._after = (
            fused(_EncoderLayer.before_attention, options),
            fused(_EncoderLayer.after_attention, options),
        )

    def convolve(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        """(batch, positions, width), of which each window's first `num_positions` are valid."""
        hidden = gelu(self.network.conv1(self._log_mel(windows).to(self.network.conv1.weight.dtype)))
        hidden = gelu(self.network.conv2(hidden)).transpose(1, 2)
        return hidden[:, : num_positions(max(map(len, windows)))]

    def transform(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        """As `convolve`, after the transformer layers and before the final norm."""
        packing = Packing([num_positions(len(window)) for window in windows], self.device, self.options)
        hidden = packing.pack(self.convolve(windows)).contiguous()
        hidden += self.network.embed_positions.weight.index_select(0, packing.positions)
        for layer in self.layers:
            hidden = self._after(layer, hidden, packing.attend(*self._before(layer, hidden), causal=False))
        return packing.pad(hidden)

    def _log_mel(self, windows: Sequence[np.ndarray]) -> torch.Tensor:
        """The extractor's features, (batch, bins, frames), computed on the device."""
        audio = np.zeros((len(windows), min(WINDOW, -(-max(map(len, windows)) // HOP) * HOP + LOOKAHEAD)), np.float32)
        for row, window in zip(audio, windows, strict=True):
            row[: len(window)] = window
        spectra = torch.stft(
            upload(audio, self.device), len(self.stft_window), HOP, window=self.stft_window, return_complex=True
        )[..., :-1]
        log_mel = (self.mel_filters @ spectra.abs().square_().contiguous()).clamp_(min=1e-10).log10_()
        return (log_mel.maximum(log_mel.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4


class _EncoderLayer(torch.nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = layer.self_attn
        self.stock, self.heads = layer, attention.num_heads
        self.query_key_value = Projection(attention.q_proj, attention.k_proj, attention.v_proj)

    def before_attention(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return self.query_key_value(self.stock.self_attn_layer_norm(hidden)).unflatten(1, (3, self.heads, -1)).unbind(1)

    def after_attention(self, hidden: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
        layer = self.stock
        hidden += layer.self_attn.out_proj(attended)
        return hidden.add_(layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden)))))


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
    outputs = run_in_batches(list(windows.values()), forward, BATCH_SAMPLES.get(device.type, WINDOW), device)
    parts: list[list[torch.Tensor]] = [[] for _ in clips]
    for ((number, _), window), output in zip(windows.items(), outputs, strict=True):
        parts[number].append(output[: num_frames(len(window))])
    return [torch.cat(frames) if len(frames) > 1 else frames[0] for frames in parts]
