"""Enhances waveforms with a trained model."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..manifests.audio import resample
from ..pipeline.embedder import Embedder
from ..pipeline.mixing import power
from ..recipes.errors import UserError
from ..recipes.schema import SHORTEST_SECONDS, EncoderChoice
from .checkpoint import load_checkpoint
from .config import SamplingConfig
from .models.flow import solve_euler
from .models.flow_model import Inputs
from .vocoders import VOCODERS

# Levels are recorded to 0.01 dB, so a stored sample can measure this far outside the recorded range.
LEVEL_SLACK_DB = 0.01
WINDOW_OVERLAP = 1 / 8


class Enhancer:
    def __init__(self, run: Path, device: torch.device, models: Mapping[str, str] | None = None) -> None:
        """`models` says, by kind, where encoders are now if they have moved since the build."""
        model, self.info = load_checkpoint(run)
        self.model, self.device = model.to(device), device
        self.sample_rate = self.info.config.model.mel.sample_rate
        choices = {
            kind: EncoderChoice(encoder=identity["encoder"], model=(models or {}).get(kind, identity["model"]))
            for kind, identity in self.info.encoders.items()
        }
        try:
            self.embedder = Embedder(choices, device)
        except UserError as error:
            raise UserError(f"{error}\nIf an encoder has moved, use --semantic-model or --speaker-model.") from None
        for kind, identity in self.embedder.identities().items():
            if identity["fingerprint"] != self.info.encoders[kind]["fingerprint"]:
                raise UserError(
                    f"{identity['model']} is not the {kind} encoder that {run} was trained with: its weights or "
                    f"settings differ. Give the original with --{kind}-model."
                )

    def enhance(
        self, audio: np.ndarray, sample_rate: int, sampling: SamplingConfig | None = None, seed: int = 0
    ) -> np.ndarray:
        """One channel in, one out, of the same length and rate. The speech keeps the level that it had."""
        if not np.isfinite(audio).all():
            raise UserError("it holds samples that are not finite")
        if not audio.any():
            return np.zeros(len(audio), np.float32)
        shortest = math.ceil(SHORTEST_SECONDS * sample_rate)
        noisy = np.pad(audio.astype(np.float32), (0, max(shortest - len(audio), 0)))
        noisy = resample(noisy, sample_rate, self.sample_rate)
        enhanced = self._enhance(noisy, sampling or self.info.config.sampling, seed)
        # A little more than is needed, since each change of rate rounds the length.
        enhanced = resample(np.pad(enhanced, (0, 64)), self.sample_rate, sample_rate)[: len(audio)]
        if not np.isfinite(enhanced).all():
            raise UserError("the model gave samples that are not finite")
        return enhanced

    def embeddings(self, noisy: np.ndarray) -> dict[str, np.ndarray]:
        """For audio at the model's rate, what a build would store. An unfamiliar level is first made familiar."""
        level_dbfs = 10 * np.log10(max(power(noisy), 1e-40))
        lowest, highest = self.info.encoder_level_dbfs
        change_db = np.clip(level_dbfs, lowest - LEVEL_SLACK_DB, highest + LEVEL_SLACK_DB) - level_dbfs
        heard = noisy * np.float32(10 ** (change_db / 20))
        return {kind: self.embedder.embed(kind, [heard], self.sample_rate)[0] for kind in self.embedder.encoders}

    @torch.inference_mode()
    def _enhance(self, noisy: np.ndarray, sampling: SamplingConfig, seed: int) -> np.ndarray:
        mel = self.model.mel
        tensors = {kind: self._batch_of_one(embedding) for kind, embedding in self.embeddings(noisy).items()}
        if "semantic" in tensors:
            tensors["semantic_lengths"] = self._batch_of_one(np.array(tensors["semantic"].shape[1]))
        audio, length = self._batch_of_one(noisy), self._batch_of_one(np.array(len(noisy)))
        gain = mel.level_gain(audio, length)
        inputs = Inputs(mel(gain * audio), mel.num_frames(length), **tensors)
        x_0 = torch.randn(inputs.mel.shape, generator=torch.Generator().manual_seed(seed)).to(self.device)
        generated = self._solve(sampling.temperature * x_0, self.model.conditions(inputs), sampling.steps)
        return (VOCODERS[sampling.vocoder](mel, generated, gain * audio) / gain)[0].cpu().numpy()

    def _solve(self, x_0: Tensor, conditions: Tensor, steps: int) -> Tensor:
        """In cross-faded windows no longer than the training samples, beyond which attention is untrained."""
        num_frames = x_0.shape[1]
        longest = round(self.info.longest_seconds * self.sample_rate) // self.model.config.mel.hop + 1
        size = min(longest, num_frames)
        count = 1 + math.ceil((num_frames - size) / (size * (1 - WINDOW_OVERLAP)))
        positions = torch.arange(1, size + 1, device=self.device)
        fade = torch.minimum(positions, positions.flip(0))[:, None]
        is_real = torch.ones(1, size, dtype=torch.bool, device=self.device)
        total, weight = torch.zeros_like(x_0), torch.zeros(num_frames, 1, device=self.device)
        for start in np.linspace(0, num_frames - size, count).round().astype(int):
            window = slice(start, start + size)
            field = partial(self.model.velocity, conditions=conditions[:, window], is_real=is_real)
            total[:, window] += fade * solve_euler(field, x_0[:, window], steps)
            weight[window] += fade
        return total / weight

    def _batch_of_one(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)[None].to(self.device)
