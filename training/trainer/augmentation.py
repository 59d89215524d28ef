"""Random equalisation, noise, silence and band limits, which stretch a corpus of few microphones and noises."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...pipeline.samples.distorting import Size
from ...pipeline.samples.draws import QuickRng
from ...recipes.corpora.simulated.coloured import rumble_or_hum, varied_noise
from ..models.mel import Mel, MelConfig
from ..models.settings import Settings, setting

CURVE_POINTS = 6
LEAST_COLOURED_SHARE = 0.5
RUMBLE_DB = -25, 3  # Against the rest of the input.
MOST_SILENT_SHARE = 0.4
# A resampler passes this share of the band, and fades out above it.
PASSBAND = 0.91
# Where a small microphone's or a telephone's band begins and ends. Each end is cut with this chance.
LOWEST_HZ, HIGHEST_HZ, CUT_PROBABILITY = (80, 400), (3300, 5500), 0.6


@dataclass(frozen=True)
class AugmentationConfig(Settings):
    """Validation is not augmented, and the input's embeddings are of the audio before these changes."""

    equalise_db: float = setting(
        0.0,
        "The standard deviation of a smooth random curve over the mel bands, which is applied to input and target "
        "alike.",
        ge=0,
        le=20,
    )
    equalise_noise_db: float = setting(
        0.0,
        "The standard deviation of such a curve for the noise alone, whose power stays the same. Samples with "
        "distortions are spared.",
        ge=0,
        le=20,
    )
    coloured_probability: float = setting(
        0.0,
        "The chance that simulated noise replaces half or more of the noise's power. Samples with distortions are "
        "spared.",
        ge=0,
        le=1,
    )
    rumble_probability: float = setting(0.0, "The chance that rumble or mains hum is added to the input.", ge=0, le=1)
    silence_probability: float = setting(
        0.0,
        "The chance that a stretch of input and target becomes digital silence, as padding and muting leave it.",
        ge=0,
        le=1,
    )
    lowpass_probability: float = setting(
        0.0,
        "The chance that input and target are cut to the band of one of `lowpass_rates`. Consider it for any 24 kHz "
        "model, which otherwise removes far less noise from files of lower rates.",
        ge=0,
        le=1,
    )
    lowpass_rates: tuple[int, ...] = setting(
        (8000, 16000),
        "The sample rates in Hz that such a cut imitates. One is drawn evenly, so repeat a rate to favour it.",
    )
    microphone_probability: float = setting(
        0.0,
        "The chance that an enrolment is equalised and narrowed, as if another microphone or a telephone had "
        "recorded it. It is then embedded again.",
        ge=0,
        le=1,
    )

    def __post_init__(self) -> None:
        if min(self.lowpass_rates, default=0) < 1000:
            raise ValueError(f"lowpass_rates must list sample rates in Hz, not {list(self.lowpass_rates)}.")


def draw_curves(generator: torch.Generator, is_distorted: bool) -> Tensor:
    """(2, CURVE_POINTS), standard normal: for the noise, and for input and target.

    A distorted input less its target holds the speech that was removed. A curve on that would put the speech back.
    """
    curves = torch.randn(2, CURVE_POINTS, generator=generator)
    if is_distorted:
        curves[0] = 0
    return curves


def draw_colour(
    config: AugmentationConfig, length: int, sample_rate: int, generator: torch.Generator, is_distorted: bool
) -> Tensor:
    """(length,): a noise whose energy is the share of the sample's noise that it is to replace."""
    rng = _numpy_rng(generator)
    if is_distorted or rng.random() >= config.coloured_probability:
        return torch.zeros(length)
    noise = varied_noise(length, sample_rate, rng)
    energy = np.square(noise).sum()  # A dot product would wake BLAS's threads, which then spin on torch's cores.
    return torch.from_numpy(noise * np.sqrt(rng.uniform(LEAST_COLOURED_SHARE, 1) / energy)).float()


def recolour(noisy: Tensor, clean: Tensor, colours: Tensor) -> Tensor:
    """All are audio, (batch, samples). `colours` are each sample's `draw_colour`."""
    noise, kept = noisy - clean, (1 - colours.square().sum(dim=1, keepdim=True)).clamp_min(0).sqrt()
    return noisy + (kept - 1) * noise + noise.norm(dim=1, keepdim=True) * colours


def draw_rumble(config: AugmentationConfig, length: int, sample_rate: int, generator: torch.Generator) -> Tensor:
    """(length,): what is added to an input of a power of 1."""
    if (rng := _numpy_rng(generator)).random() >= config.rumble_probability:
        return torch.zeros(length)
    rumble = rumble_or_hum(length, sample_rate, rng)
    return torch.from_numpy(rumble * 10 ** (rng.uniform(*RUMBLE_DB) / 20) / np.sqrt(np.square(rumble).mean())).float()


def draw_gate(config: AugmentationConfig, length: int, generator: torch.Generator) -> Tensor:
    """(length,): 0 in a silence, which is most often at one end, and 1 elsewhere."""
    luck, share, place = torch.rand(3, generator=generator).tolist()
    gate, size = torch.ones(length), int(share * MOST_SILENT_SHARE * length) * (luck < config.silence_probability)
    start = int(np.clip(3 * place - 1, 0, 1) * (length - size))
    gate[start : start + size] = 0
    return gate


def draw_passband(config: AugmentationConfig, mel: MelConfig, generator: torch.Generator) -> Tensor:
    """(1, bins): the gain of each STFT bin."""
    luck, choice = torch.rand(2, generator=generator).tolist()
    rate = config.lowpass_rates[int(choice * len(config.lowpass_rates))]
    shares = torch.fft.rfftfreq(mel.n_fft)[None] * mel.sample_rate / (rate / 2)
    if luck >= config.lowpass_probability or rate >= mel.sample_rate:
        return torch.ones_like(shares)
    return torch.sin(torch.pi / 2 * ((1 - shares) / (1 - PASSBAND)).clamp(0, 1)).square()


def other_microphone(clip: np.ndarray, sample_rate: int, rng: QuickRng) -> np.ndarray:
    # Both are slow to import, and enhancing does without them.
    from scipy.signal import butter, sosfilt

    from ...pipeline.samples.distortions import BandLimit, Equalisation, EqualisationKeys

    clip, _ = Equalisation.draw(EqualisationKeys(), Size(len(clip), sample_rate), rng).apply(clip, sample_rate)
    if rng.random() < CUT_PROBABILITY:
        high_pass = butter(rng.choice([1, 2, 4]), rng.uniform(*LOWEST_HZ), "highpass", fs=sample_rate, output="sos")
        clip = sosfilt(high_pass, clip)
    if rng.random() < CUT_PROBABILITY:
        clip, _ = BandLimit(rng.uniform(*HIGHEST_HZ), "soxr_hq").apply(clip, sample_rate)
    return clip.astype(np.float32)


def augment(
    noisy: Tensor, clean: Tensor, frames: Tensor, mel: Mel, config: AugmentationConfig, curves: Tensor
) -> tuple[Tensor, Tensor]:
    """Both are complex spectra, (batch, frames, bins). `curves` are each sample's `draw_curves`."""

    def curve(points_db: Tensor) -> Tensor:
        bands_db = F.interpolate(points_db, mel.config.bands, mode="linear", align_corners=True)
        return 10 ** (mel.bands_to_bins(bands_db) / 20)

    if config.equalise_noise_db:
        noise, gain = noisy - clean, curve(config.equalise_noise_db * curves[:, :1])
        is_real = torch.arange(noise.shape[1], device=noise.device)[:, None] < frames[:, None, None]
        power = ((noise.real.square() + noise.imag.square()) * is_real).sum(dim=1, keepdim=True) + 1e-20
        gain = gain * (power.sum(dim=2, keepdim=True) / (power * gain**2).sum(dim=2, keepdim=True)).sqrt()
        noisy = clean + gain * noise
    if config.equalise_db:
        gain = curve(config.equalise_db * curves[:, 1:])
        noisy, clean = gain * noisy, gain * clean
    return noisy, clean


def _numpy_rng(generator: torch.Generator) -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
