"""Narrow models with random weights, and made-up batches for them."""

import torch
from torch.nn.utils.rnn import pad_sequence

from noisemill.training.loader.batches import Batch
from noisemill.training.models.flow_model import FlowModel
from noisemill.training.trainer.checkpoint import RunInfo, save_checkpoint
from noisemill.training.trainer.config import load_config
from support import RATE

TINY = "model.backbone={layers: 2, width: 32, heads: 2, feed_forward: 32, dropout: 0, position_kernel: 3}"
WIDTHS = {"semantic": 6, "speaker": 5}
AUGMENTED = "augmentation={equalise_db: 4, equalise_noise_db: 9, lowpass_probability: 0.5}"


def tiny(name, *overrides):
    config = load_config(
        name, [*([] if name in ("quick", "best") else [TINY]), f"model.mel.sample_rate={RATE}", *overrides]
    )
    torch.manual_seed(0)
    model = FlowModel(config.model, WIDTHS)
    for parameter in model.parameters():  # The zeros that it starts with would hide a mistake.
        torch.nn.init.normal_(parameter, std=0.1)
    return model, config


def save_tiny_run(folder, *overrides, seed=0):
    """A finished run of a narrow one-step model."""
    narrow = "model.band_split={layers: 2, width: 16}", "model.listener={model_width: 64, layers: 1, width: 8}"
    info = RunInfo(load_config("quick", [*narrow, *overrides]), {}, (-35, -15), 2, {}, 1, 1)
    model = info.new_model()
    torch.manual_seed(seed)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    save_checkpoint(folder, model, info)
    return folder


def batch_of(*lengths):
    generator = torch.Generator().manual_seed(sum(lengths))

    def padded(shape):
        return pad_sequence([torch.randn(shape(n), generator=generator) for n in lengths], batch_first=True)

    return Batch(
        list(map(str, lengths)),
        torch.tensor(lengths),
        *(padded(lambda n: (n,)) for _ in range(2)),
        padded(lambda n: (n // 640, 6)),
        torch.tensor(lengths) // 640,
        *(padded(lambda n, shape=shape: shape) for shape in [(5,), (2, 5), (3, 5)]),
        positives_lengths=torch.full((len(lengths),), 2),
        negatives_lengths=torch.full((len(lengths),), 3),
    )
