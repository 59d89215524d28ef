"""How clean a stretch of speech is, from its samples and one spectrum. Nothing here needs a model."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from .spectrum import BIN_HZ, power_spectrum

TINY = 1e-20
BANDWIDTH_RANGE_DB = 60
# Speech goes on fading above 8 kHz, so the floor that ends its band must fall too.
FADING_FROM_HZ, FADING_DB_PER_OCTAVE = 8000, 9
LEVEL_STEPS, PLATEAU_STEPS, LOWEST_PLATEAU_STEP = 50, 3, 33
# Loud vowels pile up a little under the peak too, so a plateau there must hold this share of the samples.
TOP_STEP, LOWER_PLATEAU_SHARE = 48, 0.001
ACTIVE_POWER = 10 ** (-25 / 10)  # Of the loud frames'.
LEAST_ACTIVE_FRAMES = 35  # Or one ringing tick would be a segment that is all voice.
# Pitch is sought in the spectrum from 75 Hz to 2 kHz. A lag is a sample at 8 kHz.
PITCH_BINS, NUM_LAGS = slice(3, 81), 320
VOICE_LAGS, HIGHER_LAGS = slice(22, 125), slice(5, 22)  # 65 to 360 Hz; and up to 1,600 Hz, as of a cry or a bark.
LEAST_PERIODICITY, VOICE_OVER_HIGHER = 0.35, 1.1
FUNDAMENTAL_BINS, LEAST_FUNDAMENTAL_SHARE = slice(3, 15), 0.003
# Rumble below 200 Hz is in many clean recordings, and is hardly heard.
BAND_EDGES_HZ = np.array([200, 350, 500, 750, 1000, 1400, 2000, 2800, 4000, 5600])
VOWEL_BANDS = 6  # Those below 2 kHz.
FLOOR_QUANTILE, FLOOR_TO_MEAN = 0.1, 1.25
# Sound in the vowels' bands, further than this from a voiced frame (80 ms), is in part noise, and in part breath.
REACH_FRAMES, STRAY_NOISE_SHARE = 4, 0.16
LEAST_SNR_DB, MOST_SNR_DB = -20, 80
# The window weakens long lags. Making up for more than half of that would find a pitch in noise.
_WINDOW_CORRELATION = fft.irfft(np.square(np.abs(fft.rfft(np.hanning(NUM_LAGS + 1)[:-1]))))[: VOICE_LAGS.stop + 1]
_WINDOW_CORRELATION = np.maximum(_WINDOW_CORRELATION / _WINDOW_CORRELATION[0], 0.5).astype(np.float32)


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
    peak = max(float(audio.max()), -float(audio.min()), TINY)
    audio /= peak
    power = power_spectrum(audio, sample_rate)
    is_voiced, is_active = _voicing(power)
    return Measures(
        bandwidth_hz=min(_bandwidth_hz(power), sample_rate / 2),
        clipped_share=round(_clipped_share(audio), 5),
        estimated_snr_db=round(_snr_db(power, is_voiced), 1),
        speech_share=round(float(is_voiced.sum() / max(is_active.sum(), min(LEAST_ACTIVE_FRAMES, len(power) / 2))), 3),
        loudness_lufs=round(_loudness_lufs(power) + 20 * float(np.log10(peak)), 1),
    )


def _bandwidth_hz(power: np.ndarray) -> float:
    mean = power.mean(axis=0)
    return float(np.flatnonzero(mean >= mean.max() * faintest_shares(len(mean)))[-1] * BIN_HZ)


@cache
def faintest_shares(num_bins: int) -> np.ndarray:
    """The share of the strongest bin's power from which each bin counts as part of the band."""
    octaves = np.log2(np.maximum(np.arange(num_bins) * BIN_HZ / FADING_FROM_HZ, 1))
    return 10 ** (-(BANDWIDTH_RANGE_DB + FADING_DB_PER_OCTAVE * octaves) / 10)


def _clipped_share(audio: np.ndarray) -> float:
    """The samples that pile up near either extreme. A resampler or a codec since may have rippled the flat tops."""
    piled = 0
    for side in (audio.compress(audio > 0.2), -audio.compress(audio < -0.2)):
        if len(side):
            counts = np.bincount((side * (LEVEL_STEPS / side.max())).astype(np.intp), minlength=LEVEL_STEPS + 1)
            sums = np.convolve(counts, np.ones(PLATEAU_STEPS, np.intp))[LOWEST_PLATEAU_STEP - 2 * PLATEAU_STEPS :]
            higher, lower = sums[2 * PLATEAU_STEPS :], sums[: -2 * PLATEAU_STEPS]
            is_top = np.arange(len(higher)) >= TOP_STEP - LOWEST_PLATEAU_STEP
            is_no_chance = higher - lower > 3 * np.sqrt(higher + lower)
            piled += (
                (higher - lower) * (is_no_chance & (is_top | (higher - lower > LOWER_PLATEAU_SHARE * len(audio))))
            ).max()
    return float(piled / len(audio))


def _voicing(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The frames with the pitch of a voice, and those that are loud enough to count."""
    energy = power[:, PITCH_BINS.start : NUM_LAGS // 2 + 1].sum(axis=1)
    is_active = energy > ACTIVE_POWER * np.sort(energy)[int(0.95 * len(energy))]
    active = power[is_active, : PITCH_BINS.stop]
    magnitude = np.sqrt(active)  # The power's own correlation would follow the first formant.
    magnitude[:, : PITCH_BINS.start] = 0
    correlation = fft.irfft(magnitude, NUM_LAGS)[:, : VOICE_LAGS.stop + 1]
    correlation /= correlation[:, :1] * _WINDOW_CORRELATION + TINY
    peaks, inner = np.zeros_like(correlation), correlation[:, 1:-1]
    peaks[:, 1:-1] = inner * ((inner > correlation[:, :-2]) & (inner >= correlation[:, 2:]))
    least = np.maximum(VOICE_OVER_HIGHER * peaks[:, HIGHER_LAGS].max(axis=1), LEAST_PERIODICITY)
    has_fundamental = active[:, FUNDAMENTAL_BINS].sum(axis=1) > LEAST_FUNDAMENTAL_SHARE * energy[is_active]
    is_voiced = is_active.copy()
    is_voiced[is_active] = (peaks[:, VOICE_LAGS].max(axis=1) > least) & has_fundamental
    return is_voiced, is_active


def _snr_db(power: np.ndarray, is_voiced: np.ndarray) -> float:
    """Steady noise is each band's floor. Noise that comes and goes shows between the words."""
    edges = (BAND_EDGES_HZ / BIN_HZ).astype(int)
    bands = np.add.reduceat(power, edges[edges < power.shape[1]], axis=1)
    steady = FLOOR_TO_MEAN * float(np.sort(bands, axis=0)[int(FLOOR_QUANTILE * len(bands))].sum())
    is_near = ndimage.maximum_filter1d(is_voiced, 2 * REACH_FRAMES + 1)
    stray = STRAY_NOISE_SHARE * float(bands[~is_near, :VOWEL_BANDS].sum()) / len(bands)
    speech = float(bands[is_near].sum()) / len(bands) - steady * is_near.mean()
    return float(np.clip(10 * np.log10(max(speech, TINY**2) / (max(steady, stray) + TINY)), LEAST_SNR_DB, MOST_SNR_DB))


def _loudness_lufs(power: np.ndarray) -> float:
    """As ITU-R BS.1770 has it, with its two filters as weights of the bins, and its relative gate alone."""
    squares = np.square(np.arange(power.shape[1]) * BIN_HZ)
    high_pass = np.square(squares / (squares + 38.1**2))
    shelf = (1 + 2.512 * np.square(squares / 1682**2)) / (1 + np.square(squares / 1682**2))
    frames = power @ (high_pass * shelf)
    blocks = np.convolve(frames, np.full(size := min(20, len(frames)), 1 / size), "valid")  # Of 400 ms.
    return float(10 * np.log10(blocks[blocks >= blocks.mean() / 10].mean() + TINY) - 0.691)
