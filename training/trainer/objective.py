"""From a batch of samples to the losses that training lowers.

Losses are sums, and their counts are known before the forward pass, so that a trainer can take one mean over all
ranks and accumulation steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from ...common.seeding import digest
from ..loader.batches import Batch
from ..models.conditioners import Contrasts
from ..models.flow_model import FlowModel, Inputs
from ..models.listener import MOST_POSITIONS
from ..models.masking import Masks, draw_masks
from ..models.precision import mixed_precision
from ..models.waveform_loss import WAVEFORM_LOSSES, waveform_losses
from .augmentation import augment, draw_colour, draw_curves, draw_gate, draw_passband, draw_rumble, recolour
from .config import Config


@dataclass(frozen=True)
class Draws:
    """A batch's random values. They are drawn on the CPU, so that a seed means the same on every device."""

    x_0: Tensor  # (batch, frames, bands)
    t: Tensor  # (batch,)
    curves: Tensor  # (batch, 2, points), for augmentation
    colours: Tensor | None  # (batch, samples), if augmentation simulates noise
    rumbles: Tensor | None  # (batch, samples), if it adds rumble
    gates: Tensor | None  # (batch, samples), if it adds silence
    passbands: Tensor | None  # (batch, 1, bins), if augmentation cuts bands
    gains: Tensor | None  # (batch, 1), to the model's level, if the audio is only a crop of what has that level
    first_positions: Tensor | None  # (batch, 1), if a listener hears crops
    masks: Masks
    counts: dict[str, int]  # What each loss is a mean over.


def loss_weights(config: Config) -> dict[str, float]:
    contrast = config.model.speaker.infonce_weight if config.model.speaker else 0
    others = {name: getattr(config.losses, name) for name in WAVEFORM_LOSSES} | {"infonce": contrast}
    # The flow loss is always taken, so that every weight has a gradient.
    return {"flow": config.losses.flow * (1 - contrast)} | {name: weight for name, weight in others.items() if weight}


def draw(batch: Batch, config: Config, *occasion: object, padded_length: int | None = None) -> Draws:
    """A sample's draws depend on `occasion`, such as a seed and a step, and on its key; never on its batch mates.

    `batch` is on the host. The draws fit its audio as it is, or as it will be once padded to `padded_length`.
    """
    assert batch.noisy is not None
    mel, padded_length = config.model.mel, padded_length or batch.noisy.shape[1]
    frames = mel.num_frames(batch.lengths).tolist()
    generators = [torch.Generator().manual_seed(int(digest(*occasion, key)[:15], 16)) for key in batch.keys]
    t = torch.stack([torch.rand((), generator=rng) for rng in generators]) ** config.trainer.time_exponent
    distorted = [bool(sample.get("distortions")) for sample in batch.metadata or [{}] * len(generators)]
    curves = torch.stack([draw_curves(*arguments) for arguments in zip(generators, distorted, strict=True)])
    x_0 = torch.zeros(len(frames), mel.num_frames(padded_length), mel.bands)
    for row, count, rng in zip(x_0, frames, generators, strict=True):
        row[:count].normal_(generator=rng)
    masks = draw_masks(frames, config.model.infilling, config.model.guidance, generators, x_0.shape[1])
    gains = passbands = colours = rumbles = gates = positions = None
    if config.data.crop_seconds and batch.metadata:  # As in enhancement, where it is the whole recording's level.
        levels = [mel.level_dbfs if sample["level_dbfs"] is None else sample["level_dbfs"] for sample in batch.metadata]
        gains = mel.gain_for(10 ** (torch.tensor(levels)[:, None] / 10))
    if config.augmentation.lowpass_probability:
        passbands = torch.stack([draw_passband(config.augmentation, mel, rng) for rng in generators])
    samples, rate = list(zip(batch.lengths.tolist(), generators, distorted, strict=True)), mel.sample_rate

    def padded(rows: Iterable[Tensor]) -> Tensor:
        return torch.stack([F.pad(row, (0, padded_length - len(row))) for row in rows])

    if (changes := config.augmentation).coloured_probability:
        colours = padded(draw_colour(changes, length, rate, rng, is_distorted) for length, rng, is_distorted in samples)
    if changes.rumble_probability:
        rumbles = padded(draw_rumble(changes, length, rate, rng) for length, rng, _ in samples)
    if changes.silence_probability:
        gates = padded(draw_gate(changes, length, rng) for length, rng, _ in samples)
    if config.model.listener and config.data.crop_seconds:  # In enhancement, a moment may lie anywhere in its window.
        positions = torch.stack([torch.randint(MOST_POSITIONS, (1,), generator=rng) for rng in generators])
    sizes = _sizes(masks, _contrasts(batch))
    counts = {name: int(sizes[name]) for name in loss_weights(config)}
    return Draws(x_0, t, curves, colours, rumbles, gates, passbands, gains, positions, masks, counts)


def loss_sums(model: FlowModel, batch: Batch, draws: Draws, config: Config) -> dict[str, Tensor]:
    """Each loss of `loss_weights`, summed over what `draws.counts` counts.

    `batch` and `draws` are on the model's device. Nothing waits for it, and only shapes decide what is launched.
    """
    assert batch.noisy is not None and batch.clean is not None
    mel, device = model.mel, batch.noisy.device
    gain = mel.level_gain(batch.noisy, batch.lengths) if draws.gains is None else draws.gains
    mixture = batch.noisy
    if model.training and draws.colours is not None:
        mixture = recolour(mixture, batch.clean, draws.colours)
    if model.training and draws.rumbles is not None:  # It counts towards the level, as it does in enhancement.
        mixture = mixture + draws.rumbles * 10 ** (mel.config.level_dbfs / 20) / gain
        gain = gain * (1 + draws.rumbles.square().sum(dim=1, keepdim=True) / batch.lengths[:, None]).rsqrt()
    if model.training and draws.gates is not None:
        gain = gain * draws.gates
    noisy, clean = (mel.stft(gain * audio, batch.lengths) for audio in (mixture, batch.clean))
    frames, contrasts = mel.num_frames(batch.lengths), _contrasts(batch)
    if model.training:
        noisy, clean = augment(noisy, clean, frames, mel, config.augmentation, draws.curves)
        if draws.passbands is not None:
            noisy, clean = noisy * draws.passbands, clean * draws.passbands
    audio = mel.istft(noisy, mixture.shape[1]) if model.listener else None
    embeddings = batch.semantic, batch.semantic_lengths, batch.speaker
    positions = draws.first_positions if model.training else None
    enrolment = model.enrolment(batch.enrolment, batch.enrolment_lengths)
    inputs = Inputs(mel.of_spectrum(noisy), frames, *embeddings, audio, positions, enrolment)
    x_1 = mel.of_spectrum(clean)
    heard = [name for name in loss_weights(config) if name in WAVEFORM_LOSSES]
    listen = partial(waveform_losses, heard, mel, noisy, clean, frames) if heard else None
    with mixed_precision(device, on_cpu=model.training and config.trainer.cpu_bfloat16):
        means = model.losses(inputs, draws.x_0, x_1, draws.t, draws.masks, contrasts, listen)
    sizes = _sizes(draws.masks, contrasts)
    return {name: mean * sizes[name] for name, mean in means.items()}


def _sizes(masks: Masks, contrasts: Contrasts | None) -> dict[str, Tensor | int]:
    sizes: dict[str, Tensor | int] = dict.fromkeys(WAVEFORM_LOSSES, len(masks.is_scored))
    return sizes | {"flow": masks.is_scored.sum()} | ({"infonce": contrasts.is_scored.sum()} if contrasts else {})


def _contrasts(batch: Batch) -> Contrasts | None:
    if batch.positives is None or batch.negatives is None:
        return None
    assert batch.positives_lengths is not None and batch.negatives_lengths is not None
    return Contrasts(batch.positives, batch.negatives, batch.positives_lengths, batch.negatives_lengths)
