"""From a batch of stored samples to the losses that training lowers.

Losses are sums, and their counts are known before the forward pass, so that a trainer can take one mean over all
ranks and accumulation steps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...recipes.seeding import digest
from ..loader.shard_loader import Batch
from ..models.flow_model import FlowModel, Inputs
from ..models.masking import Masks, draw_masks
from .augmentation import Crops, augment, draw_curves, draw_passband
from .config import Config


@dataclass(frozen=True)
class Draws:
    """A batch's random values. They are drawn on the CPU, so that a seed means the same on every device."""

    x_0: Tensor  # (batch, frames, bands)
    t: Tensor  # (batch,)
    curves: Tensor  # (batch, 2, points), for augmentation
    passbands: Tensor | None  # (batch, 1, bins), if augmentation cuts bands
    crops: Crops
    masks: Masks
    counts: dict[str, int]  # What each loss is a mean over.


def loss_weights(config: Config) -> dict[str, float]:
    contrast = config.model.speaker.infonce_weight if config.model.speaker else 0
    return {"flow": 1 - contrast, "infonce": contrast} if contrast else {"flow": 1.0}


def draw(batch: Batch, config: Config, *occasion: object, padded_length: int | None = None) -> Draws:
    """A sample's draws depend on `occasion`, such as a seed and a step, and on its key; never on its batch mates.

    `batch` is on the host. The draws fit its audio as it is, or as it will be once padded to `padded_length`.
    """
    assert batch.noisy is not None
    mel, lengths, padded_length = config.model.mel, batch.lengths, padded_length or batch.noisy.shape[1]
    if config.crop_seconds:
        padded_length = min(padded_length, round(config.crop_seconds * mel.sample_rate))
    kept = lengths.clamp_max(padded_length)
    frames = mel.num_frames(kept).tolist()
    generators = [torch.Generator().manual_seed(int(digest(*occasion, key)[:15], 16)) for key in batch.keys]
    t = torch.stack([torch.rand((), generator=own) for own in generators]) ** config.trainer.time_exponent
    distorted = [bool(own.get("distortions")) for own in batch.metadata or [{}] * len(generators)]
    curves = torch.stack([draw_curves(*own) for own in zip(generators, distorted, strict=True)])
    x_0 = torch.zeros(len(frames), mel.num_frames(padded_length), mel.bands)
    for row, count, own in zip(x_0, frames, generators, strict=True):
        row[:count].normal_(generator=own)
    masks = draw_masks(frames, config.model.infilling, config.model.guidance, generators, x_0.shape[1])
    places = torch.stack([torch.rand((), generator=own) for own in generators])
    crops = Crops((places.double() * (lengths - kept + 1)).long() if config.crop_seconds else None, kept, padded_length)
    passbands = None
    if config.augmentation.lowpass_probability:
        passbands = torch.stack([draw_passband(config.augmentation, mel, own) for own in generators])
    sizes = {"flow": int(masks.is_scored.sum()), "infonce": len(frames)}
    return Draws(x_0, t, curves, passbands, crops, masks, {name: sizes[name] for name in loss_weights(config)})


def loss_sums(model: FlowModel, batch: Batch, draws: Draws, config: Config) -> dict[str, Tensor]:
    """Each loss of `loss_weights`, summed over what `draws.counts` counts.

    `batch` and `draws` are on the model's device. Nothing waits for it, and only shapes decide what is launched.
    """
    assert batch.noisy is not None and batch.clean is not None
    mel, device = model.mel, batch.noisy.device
    # The level is the whole sample's, as in enhancement it is the whole recording's.
    gain, lengths = mel.level_gain(batch.noisy, batch.lengths), draws.crops.lengths
    noisy, clean = (mel.stft(gain * draws.crops(audio), lengths) for audio in (batch.noisy, batch.clean))
    frames = mel.num_frames(lengths)
    if model.training:
        noisy, clean = augment(noisy, clean, frames, mel, config.augmentation, draws.curves)
        if draws.passbands is not None:
            noisy, clean = noisy * draws.passbands, clean * draws.passbands
    inputs = Inputs(mel.of_spectrum(noisy), frames, batch.semantic, batch.semantic_lengths, batch.speaker)
    x_1 = mel.of_spectrum(clean)
    with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
        means = model.losses(inputs, draws.x_0, x_1, draws.t, draws.masks, batch.positives, batch.negatives)
    sizes: dict[str, Tensor | int] = {"flow": draws.masks.is_scored.sum(), "infonce": len(lengths)}
    return {name: mean * sizes[name] for name, mean in means.items()}
