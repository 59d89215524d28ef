"""The twin in torch of `manifests/audio/estimator.py`, with its loss."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...manifests.audio import estimator
from ...manifests.audio.estimator import Layer, bounded_snr
from ..models.precision import mixed_precision
from .examples import Batch

STEM_WIDTH, WIDTH = 160, 80
MOST_LOG_SNR = 6  # Of a band in one step: 26 dB.


class ScreenNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.narrow = nn.Linear(estimator.NUM_FEATURES, STEM_WIDTH), nn.Linear(STEM_WIDTH, WIDTH)
        self.summary = nn.Linear(estimator.NUM_FEATURES, STEM_WIDTH)
        self.blocks = nn.ModuleList(nn.Linear(3 * WIDTH, WIDTH) for _ in estimator.DILATIONS)
        self.context, self.head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3 + len(estimator.SNR_BAND_STARTS))

    def forward(self, inputs: Tensor, summaries: Tensor, has_sound: Tensor) -> Tensor:
        """(examples, steps, outputs), as `run_network` gives for each."""
        hidden = self.narrow((self.stem(inputs) + self.summary(summaries)).relu())
        for number, (block, dilation) in enumerate(zip(self.blocks, estimator.DILATIONS, strict=True)):
            padded = functional.pad(hidden, (0, 0, dilation, dilation))
            update = block(torch.cat([padded[:, : -2 * dilation], hidden, padded[:, 2 * dilation :]], 2))
            if number == estimator.CONTEXT_BLOCK:
                weights = has_sound[:, None].to(hidden.dtype)
                update = update + self.context(weights @ hidden / weights.sum(2, keepdim=True).clamp(min=1))
            hidden = hidden + update.relu()
        return self.head(hidden)

    def layers(self) -> dict[str, Layer]:
        dense = ((name, module) for name, module in self.named_modules() if isinstance(module, nn.Linear))
        return {
            name: Layer.quantised(module.weight.numpy(force=True).T, module.bias.numpy(force=True))
            for name, module in dense
        }

    def arrays(self) -> dict[str, np.ndarray]:
        """As the package's file holds them."""
        arrays: dict[str, np.ndarray] = {}
        for name, layer in self.layers().items():
            weights = layer.weights.astype(np.int8)
            arrays |= {f"{name}.weights": weights, f"{name}.scales": layer.scales, f"{name}.biases": layer.biases}
        return arrays


def _mean(values: Tensor, weights: Tensor, dim: int | None = None) -> Tensor:
    return (values * weights).sum(dim) / (weights.sum(dim) + 1e-3)


def losses(network: ScreenNetwork, batch: Batch) -> dict[str, Tensor]:
    """Of each step, which teaches most, and of each example as a whole, which is what the screen judges."""
    inputs, summaries, powers, speech, noise, is_speech, is_overlap, c50_db = map(torch.from_numpy, batch)
    with mixed_precision(inputs.device, on_cpu=True):
        outputs = network(inputs.float(), summaries.float(), powers.sum(2) > estimator.SOUND_POWER)
    (speech_logit, overlap_logit, c50), log_snr = outputs[..., :3].float().unbind(2), outputs[..., 3:].float()
    audible = (powers.sum(2) > estimator.AUDIBLE_POWER).float()
    spoken, tiny = audible * is_speech, 1e-9
    has_speech = spoken.sum(1)
    true_log_snr = ((speech + tiny) / (noise + tiny)).log().clamp(-MOST_LOG_SNR, MOST_LOG_SNR)
    # Beyond the bounds, an estimate that goes further is right.
    is_beyond = (true_log_snr.abs() == MOST_LOG_SNR) & (log_snr * true_log_snr > MOST_LOG_SNR**2)
    step_snr = functional.smooth_l1_loss(log_snr, true_log_snr, reduction="none") * ~is_beyond
    speech_part = powers * log_snr.sigmoid()
    snr, true_snr = (
        bounded_snr(*(part.sum((1, 2)) + tiny for part in parts)).log()
        for parts in ((speech_part, powers - speech_part), (speech, noise))
    )
    entropy = functional.binary_cross_entropy_with_logits
    overlap = _mean(overlap_logit.sigmoid(), spoken, 1).clamp(1e-4, 1 - 1e-4)
    c50_error = c50 - c50_db / estimator.C50_UNIT_DB
    return {
        "step_snr": 0.5 * _mean(step_snr, powers.clamp(max=1) ** 0.4),
        "snr": 0.5 * functional.smooth_l1_loss(snr, true_snr, beta=0.5),
        "speech": 1.5 * _mean(entropy(speech_logit, is_speech, reduction="none"), audible),
        "step_overlap": 2 * _mean(entropy(overlap_logit, is_overlap, reduction="none"), spoken),
        "overlap": 2 * _mean(entropy(overlap.logit(), _mean(is_overlap, spoken, 1), reduction="none"), has_speech),
        "step_c50": 0.2 * _mean(c50_error.square(), spoken),
        "c50": 0.5 * _mean(_mean(c50_error, spoken, 1).square(), has_speech),
    }
