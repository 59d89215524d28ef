"""How clean a stretch of speech is, from its samples and one spectrum. Nothing here needs a model."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from .spectrum import BIN_HZ, power_spectrum

TINY = 1e-20
BANDWIDTH_RANGE_DB = 60
# Speech goes on fading above 8 kHz, so the floor that ends its band must fall too.
FADING_FROM_HZ, FADING_DB_PER_OCTAVE = 8000, 9
LEVEL_STEPS, PLATEAU_STEPS, LOWEST_PLATEAU_STEP = 50, 3, 33
ACTIVE_POWER = 10 ** (-25 / 10)  # Of the loud frames'.
# Pitch is sought in the spectrum up to 4 kHz, so a lag is a sample at 8 kHz.
LAG_RATE, PITCH_BINS = 8000, 161
SHORTEST_LAG, LONGEST_LAG = 6, 125
HIGHEST_VOICE_HZ = 350
LEAST_PERIODICITY = 0.45
BAND_EDGES_HZ = np.array([75, 200, 350, 500, 750, 1000, 1400, 2000, 2800, 4000, 5600])
LEAST_SNR_DB, MOST_SNR_DB = -20, 80


class Measures(NamedTuple):
    bandwidth_hz: float
    clipped_share: float
    estimated_snr_db: float
    speech_share: float
    loudness_lufs: float
    dnsmos_sig: float | None = None
    dnsmos_bak: float | None = None
    dnsmos_ovrl: float | None = None


DNSMOS_MEASURES = tuple(Measures._field_defaults)
MEASURES = Measures._fields[: -len(DNSMOS_MEASURES)]


def measure(audio: np.ndarray, sample_rate: int) -> Measures:
    """Rounded, so that two machines' last bits seldom give two datasets."""
    audio = audio - audio.mean()
    peak = max(float(np.abs(audio).max()), TINY)
    audio = audio / peak
    power = power_spectrum(audio, sample_rate)
    is_voiced, is_active = _voicing(power)
    return Measures(
        bandwidth_hz=min(_bandwidth_hz(power), sample_rate / 2),
        clipped_share=round(_clipped_share(audio), 5),
        estimated_snr_db=round(_snr_db(power, is_voiced), 1),
        speech_share=round(float(is_voiced.sum() / max(is_active.sum(), 1)), 3),
        loudness_lufs=round(_loudness_lufs(power) + 20 * float(np.log10(peak)), 1),
    )


def _bandwidth_hz(power: np.ndarray) -> float:
    mean = power.mean(axis=0)
    octaves = np.log2(np.maximum(np.arange(len(mean)) * BIN_HZ / FADING_FROM_HZ, 1))
    floor = mean.max() * 10 ** (-(BANDWIDTH_RANGE_DB + FADING_DB_PER_OCTAVE * octaves) / 10)
    return float(np.flatnonzero(mean >= floor)[-1] * BIN_HZ)


def _clipped_share(audio: np.ndarray) -> float:
    """The samples that pile up near either extreme. A resampler or a codec since may have rippled the flat tops."""
    piled = 0
    for side in (audio[audio > 0.2], -audio[audio < -0.2]):
        if len(side):
            counts = np.bincount((side * (LEVEL_STEPS / side.max())).astype(np.intp), minlength=LEVEL_STEPS + 1)
            sums = np.convolve(counts, np.ones(PLATEAU_STEPS, np.intp))[LOWEST_PLATEAU_STEP - 2 * PLATEAU_STEPS :]
            piled += max((sums[2 * PLATEAU_STEPS :] - sums[: -2 * PLATEAU_STEPS]).max(), 0)
    return float(piled / len(audio))


def _voicing(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frames with the pitch of a voice, and those that are loud enough to count."""
    low = power[:, :PITCH_BINS].copy()
    low[:, :3] = 0
    energy = low.sum(axis=1)
    is_active = energy > ACTIVE_POWER * np.sort(energy)[int(0.95 * len(energy))]
    correlation = fft.irfft(np.sqrt(low), 2 * (PITCH_BINS - 1))
    lags = correlation[:, SHORTEST_LAG:LONGEST_LAG] / (correlation[:, :1] + TINY)
    return is_active & (lags[:, LAG_RATE // HIGHEST_VOICE_HZ - SHORTEST_LAG :].max(axis=1) > 0.3), is_active


def _snr_db(power: np.ndarray, is_voiced: np.ndarray) -> float:
    edges = (BAND_EDGES_HZ / BIN_HZ).astype(int)
    bands = np.add.reduceat(power, edges[edges < power.shape[1]], axis=1)
    noise = 2 * np.sort(bands, axis=0)[len(bands) // 10].sum() + TINY
    return float(np.clip(10 * np.log10(max(bands.sum(axis=1).mean() - noise, TINY) / noise), LEAST_SNR_DB, MOST_SNR_DB))


def _loudness_lufs(power: np.ndarray) -> float:
    """As ITU-R BS.1770 has it, with its two filters as weights of the bins, and its relative gate alone."""
    squares = np.square(np.arange(power.shape[1]) * BIN_HZ)
    high_pass = np.square(squares / (squares + 38.1**2))
    shelf = (1 + 2.512 * np.square(squares / 1682**2)) / (1 + np.square(squares / 1682**2))
    frames = power @ (high_pass * shelf)
    blocks = np.convolve(frames, np.full(size := min(20, len(frames)), 1 / size), "valid")  # Of 400 ms.
    return float(10 * np.log10(blocks[blocks >= blocks.mean() / 10].mean() + TINY) - 0.691)
