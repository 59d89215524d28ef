"""What a band-split model takes from an enrolment's audio: its profile, and its matches with each frame of the input.

A network that is trained on few speakers learns their embeddings by heart. These features have no weights, so they mean
the same for a voice that training never heard. The matches follow the TF map of Zhang et al. (ICASSP 2025).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .harmonic import harmonic_combs
from .mel import Mel

ENROLMENT_FRAMES = 250  # As many for any clip, since more frames would give closer matches than training saw.
MATCH_CHANNELS = 3
TEMPERATURE, FLOOR = 0.03, 1e-4
# Magnitudes are raised to these, for a match of whole frames and for one in each register.
WHOLE_COMPRESSION, REGISTER_COMPRESSION = 0.5, 0.7
REGISTER_STARTS = 1 / 4, 7 / 12  # As shares of the bands. In `quick` they are 750 and 2,200 Hz.
PITCHES, PITCH_HZ, PITCH_BLUR = 48, (60, 400), 1.5  # The blur is in steps between pitches.
HIGHEST_HARMONIC_HZ = 1500  # Wider bands do not resolve them.


def enrolment_frames(mel: Mel, audio: Tensor, lengths: Tensor) -> Tensor:
    """From zero-padded clips to mel frames that are spread evenly over each: (batch, ENROLMENT_FRAMES, bands)."""
    frames = mel.of_spectrum(mel.stft(audio * mel.level_gain(audio, lengths), lengths, stride := 2))
    last = (mel.num_frames(lengths)[:, None] - 1) // stride
    places = torch.arange(ENROLMENT_FRAMES, device=audio.device) * last // (ENROLMENT_FRAMES - 1)
    return frames.take_along_dim(places[..., None], dim=1)


def matches(mel: Mel, noisy: Tensor, enrolment: Tensor) -> Tensor:
    """(batch, frames, bands * MATCH_CHANNELS), from the mels of both.

    Two channels tell how far the most alike frames of the enrolment lie above each band. The third is its mean.
    """

    def excess(first: int, last: int | None, compression: float) -> Tensor:
        query, key = (
            F.normalize((compression * mel.to_log(frames[..., first:last])).exp(), dim=-1)
            for frames in (noisy, enrolment)
        )
        return (((query @ key.mT / TEMPERATURE).softmax(dim=-1) @ key + FLOOR) / (query + FLOOR)).log()

    starts = [0, *(round(share * mel.config.bands) for share in REGISTER_STARTS)]
    with torch.autocast(noisy.device.type, enabled=False):
        whole = excess(0, None, WHOLE_COMPRESSION)
        registers = [excess(*edges, REGISTER_COMPRESSION) for edges in zip(starts, [*starts[1:], None], strict=True)]
    mean = _mean_spectrum(mel, enrolment)[:, None].expand_as(noisy)
    return torch.stack([whole, torch.cat(registers, dim=-1), mean], dim=-1).flatten(2)


def profile(mel: Mel, enrolment: Tensor) -> Tensor:
    """(batch, PITCHES + bands): how often the voice is at each pitch, and its mean spectrum."""
    hz, steps = mel.config.bins_hz(enrolment.device), torch.arange(PITCHES, device=enrolment.device)
    pitches_hz = PITCH_HZ[0] * (PITCH_HZ[1] / PITCH_HZ[0]) ** (steps / (PITCHES - 1))
    with torch.autocast(enrolment.device.type, enabled=False):
        combs = (harmonic_combs(pitches_hz, hz) * (hz < HIGHEST_HARMONIC_HZ)) @ F.normalize(mel.filters, p=1, dim=0)
        voicing, best = (mel.to_magnitude(enrolment).sqrt() @ F.normalize(combs, dim=1).T).max(dim=2, keepdim=True)
    blurred = (-0.5 * ((steps - best) / PITCH_BLUR) ** 2).exp()
    histogram = (blurred * F.normalize(voicing.clamp_min(0) ** 2, p=1, dim=1)).sum(dim=1)
    return torch.cat([2 * histogram, _mean_spectrum(mel, enrolment)], dim=1)  # The two then vary about as much.


def _mean_spectrum(mel: Mel, frames: Tensor) -> Tensor:
    """Pauses count little."""
    return (frames * F.normalize(mel.to_magnitude(frames).sum(dim=2, keepdim=True).sqrt(), p=1, dim=1)).sum(dim=1)
