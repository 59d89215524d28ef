"""From a batch of stored samples to the losses that training lowers.

Losses are sums, and their counts are known before the forward pass, so that a trainer can take one mean over all
ranks and accumulation steps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..recipes.seeding import digest
from .augmentation import Crops, augment, draw_curves, draw_passband
from .config import Config
from .loader import Batch
from .models.flow_model import FlowModel, Inputs
from .models.masking import Masks, draw_masks


@dataclass(frozen=True)
class Draws:
    """A batch's random values. They are drawn on the CPU, so that a seed means the same on every device."""

    x_0: Tensor  # (batch, frames, bands)
    t: Tensor  # (batch,)
    curves: Tensor  # (batch, 2, points), for augmentation
    passbands: Tensor  # (batch, 1, bins), for augmentation
    crops: Crops
    masks: Masks
    counts: dict[str, int]  # What each loss is a mean over.


def loss_weights(config: Config) -> dict[str, float]:
    contrast = config.model.speaker.infonce_weight if config.model.speaker else 0
    return {"flow": 1 - contrast, "infonce": contrast} if contrast else {"flow": 1.0}


def draw(batch: Batch, config: Config, *occasion: object) -> Draws:
    """A sample's draws depend on `occasion`, such as a seed and a step, and on its key; never on its batch mates."""
    mel = config.model.mel
    # A semantic embedding belongs to the whole sample.
    crop_seconds = None if config.model.semantic else config.augmentation.crop_seconds
    lengths = batch.lengths.cpu()
    kept = lengths.clamp_max(round(crop_seconds * mel.sample_rate)) if crop_seconds else lengths
    frames = mel.num_frames(kept).tolist()
    generators = [torch.Generator().manual_seed(int(digest(*occasion, key)[:15], 16)) for key in batch.keys]
    t = torch.stack([torch.rand((), generator=own) for own in generators]) ** config.trainer.time_exponent
    distorted = [bool(own.get("distortions")) for own in batch.metadata or [{}] * len(generators)]
    curves = torch.stack([draw_curves(*own) for own in zip(generators, distorted, strict=True)])
    x_0 = [torch.randn(count, mel.bands, generator=own) for count, own in zip(frames, generators, strict=True)]
    masks = draw_masks(frames, config.model.infilling, config.model.guidance, generators)
    places = torch.stack([torch.rand((), generator=own) for own in generators])
    crops = Crops((places.double() * (lengths - kept + 1)).long(), kept)
    passbands = torch.stack([draw_passband(config.augmentation, mel, own) for own in generators])
    sizes = {"flow": int(masks.is_scored.sum()), "infonce": len(frames)}
    counts = {name: sizes[name] for name in loss_weights(config)}
    return Draws(pad_sequence(x_0, batch_first=True), t, curves, passbands, crops, masks, counts)


def loss_sums(model: FlowModel, batch: Batch, draws: Draws, config: Config) -> dict[str, Tensor]:
    """Each loss of `loss_weights`, summed over what `draws.counts` counts. `batch` is on the model's device."""
    assert batch.noisy is not None and batch.clean is not None
    mel, device = model.mel, batch.noisy.device
    # The level is the whole sample's, as in enhancement it is the whole recording's.
    gain, lengths = mel.level_gain(batch.noisy, batch.lengths), draws.crops.lengths.to(device)
    noisy, clean = (mel.stft(gain * draws.crops(audio), lengths) for audio in (batch.noisy, batch.clean))
    frames = mel.num_frames(lengths)
    if model.training:
        noisy, clean = augment(noisy, clean, frames, mel, config.augmentation, draws.curves.to(device))
        if config.augmentation.lowpass_probability:
            noisy, clean = (spectrum * draws.passbands.to(device) for spectrum in (noisy, clean))
    inputs = Inputs(mel.of_spectrum(noisy), frames, batch.semantic, batch.semantic_lengths, batch.speaker)
    x_0, x_1, t = draws.x_0.to(device), mel.of_spectrum(clean), draws.t.to(device)
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        means = model.losses(inputs, x_0, x_1, t, draws.masks.to(device), batch.positives, batch.negatives)
    return {name: means[name] * count for name, count in draws.counts.items()}
