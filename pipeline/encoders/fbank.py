"""Kaldi's filter bank with its default options and no dither, in torch, for any number of frames at once."""

import numpy as np
import torch

from .base import SAMPLE_RATE

FRAME, HOP, FFT_SIZE = 400, 160, 512
BINS, LOWEST_HZ = 80, 20
PREEMPHASIS = 0.97
POVEY_POWER = 0.85


def num_frames(num_samples: int) -> int:
    return 1 + (num_samples - FRAME) // HOP


class Fbank:
    def __init__(self, device: torch.device) -> None:
        window = torch.hann_window(FRAME, periodic=False, dtype=torch.float64) ** POVEY_POWER
        self.window = window.float().to(device)
        # Each row twice, for the squares of the real and the imaginary part.
        self.filters = torch.from_numpy(_mel_filters()).repeat_interleave(2, dim=0).to(device)

    def __call__(self, audio: torch.Tensor) -> torch.Tensor:
        """(samples,) to (frames, bins)."""
        frames = audio.unfold(0, FRAME, HOP)
        frames = frames - frames.mean(dim=1, keepdim=True)
        # The window is zero at the first sample, which has none before it to subtract.
        padded = frames.new_zeros(len(frames), FFT_SIZE)
        torch.sub(frames[:, 1:], frames[:, :-1], alpha=PREEMPHASIS, out=padded[:, 1:FRAME]).mul_(self.window[1:])
        squares = torch.view_as_real(torch.fft.rfft(padded)).flatten(1).square_()
        return (squares @ self.filters).clamp_(min=torch.finfo(torch.float32).eps).log_()


def _mel_filters() -> np.ndarray:
    """(frequencies, bins), rounded to float32 at each step as in Kaldi. Exact ones match it five times worse."""

    def to_mel(hertz: np.ndarray) -> np.ndarray:
        return 1127 * np.log((1 + hertz.astype(np.float32) / 700).astype(np.float64)).astype(np.float32)

    lowest, highest = to_mel(np.array([LOWEST_HZ, SAMPLE_RATE / 2]))
    edges = lowest + np.arange(BINS + 2, dtype=np.float32) * ((highest - lowest) / np.float32(BINS + 1))
    mels = to_mel(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE))[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    return np.minimum((mels - left) / (centre - left), (right - mels) / (right - centre)).clip(min=0)
