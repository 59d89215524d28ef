"""Finds the delay that a system adds to every file, and takes it out."""

from collections.abc import Sequence
from statistics import median_low

import numpy as np
from scipy import fft, signal

from ....common.files import Location, address_of
from ....manifests.audio.decoding import AudioReader
from .sounds import RATE, Measured, read_with_reference

MOST_DELAY_SAMPLES, COMPARED_SAMPLES = RATE // 2, 30 * RATE
BAND_HZ = (100, 3800)
WHITENING_FLOOR = 1e-6
# A peak of the correlation counts from this many times the RMS over all lags.
DISTINCT_PEAK = 10
# A reflection can be louder than the direct path, so a peak at no lag wins even with this share of the highest.
LEAST_DIRECT_SHARE, SIDE_LOBE_SAMPLES = 0.1, 32
# A generative system keeps no waveform, so its spectrogram is compared, which tells only a longer delay for sure.
WINDOW, HOP = 256, 16
LEAST_ENVELOPE_CORRELATION, SHORTEST_ENVELOPE_DELAY = 0.5, RATE // 200
TOLERANCE_SAMPLES = {"waveform": 1, "envelope": RATE // 250}


def find_lag(reference: Location, path: Location, reference_rate: int) -> Measured:
    """In samples at RATE, under the name of the method that could tell."""
    clean, estimate = (audio[:COMPARED_SAMPLES] for audio in read_with_reference(reference, path))
    with AudioReader(address_of(path)) as reader:
        step = RATE / reader.sample_rate
    reach = min(MOST_DELAY_SAMPLES, len(clean) // 2, len(estimate) // 2)
    if (lag := _waveform_lag(clean, estimate, reach, step, reference_rate > RATE)) is not None:
        return {"waveform": lag}
    return {"envelope": _envelope_lag(clean, estimate, reach)}


def constant_delay(lags: Sequence[Measured]) -> float:
    """The lag that most files have, or else 0. One that varies is the system's own fault."""
    readable = [measured for measured in lags if "failure" not in measured]
    for method, tolerance in TOLERANCE_SAMPLES.items():
        if by_method := [measured[method] for measured in readable if measured.get(method) is not None]:
            typical = median_low(by_method)
            if 2 * sum(abs(lag - typical) <= tolerance for lag in by_method) > len(readable):
                return typical if method == "waveform" or abs(typical) >= SHORTEST_ENVELOPE_DELAY else 0
    return 0


def has_delay(lag: Measured, delay: float) -> bool:
    return any(
        lag.get(method) is not None and abs(lag[method] - delay) <= most for method, most in TOLERANCE_SAMPLES.items()
    )


def align(clean: np.ndarray, estimate: np.ndarray, delay: float) -> tuple[np.ndarray, np.ndarray]:
    """The stretch that both hold, once the estimate is `delay` samples earlier."""
    whole = round(delay)
    if abs(fraction := delay - whole) > 1e-6:
        size = fft.next_fast_len(len(estimate) + RATE // 10, real=True)
        turned = fft.rfft(estimate, size) * np.exp(2j * np.pi * fft.rfftfreq(size) * fraction)
        estimate = fft.irfft(turned, size)[: len(estimate)].astype(estimate.dtype)
    clean, estimate = clean[max(-whole, 0) :], estimate[max(whole, 0) :]
    return clean[: len(estimate)], estimate[: len(clean)]


def _waveform_lag(clean: np.ndarray, estimate: np.ndarray, reach: int, step: float, is_fine: bool) -> float | None:
    """A multiple of `step`: a whole number of the estimate's own samples. `is_fine` also finds the shortest."""
    size = fft.next_fast_len(max(len(clean), len(estimate)) + reach, real=True)
    cycles = fft.rfftfreq(size)
    cross = fft.rfft(clean, size).conj() * fft.rfft(estimate, size)
    cross *= (BAND_HZ[0] < cycles * RATE) & (cycles * RATE < BAND_HZ[1])
    if not cross.any():
        return None
    cross /= np.abs(cross) + WHITENING_FLOOR * np.abs(cross).max()
    lags = np.arange(-reach, reach + 1)
    heights = np.abs(fft.irfft(cross, size))[lags]
    if heights.max() < (distinct := DISTINCT_PEAK * np.sqrt(np.mean(heights**2))):
        return None
    best = int(lags[heights.argmax()])
    is_direct = heights[reach] >= max(LEAST_DIRECT_SHARE * heights.max(), distinct / 2)
    if not (best or is_fine) or (is_direct and abs(best) > SIDE_LOBE_SAMPLES):
        return 0
    near = step * np.arange(np.floor((best - 1) / step), np.ceil((best + 1) / step) + 1)
    return float(max(near, key=lambda lag: abs((cross @ np.exp(2j * np.pi * cycles * lag)).real)))


def _envelope_lag(clean: np.ndarray, estimate: np.ndarray, reach: int) -> int | None:
    first, second = map(_envelopes, (clean, estimate))
    sums = signal.fftconvolve(second, first[:, ::-1], axes=1).sum(axis=0)
    lags = HOP * signal.correlation_lags(second.shape[1], first.shape[1])
    best = np.argmax(np.where(np.abs(lags) <= reach, sums, -np.inf))
    is_alike = sums[best] > LEAST_ENVELOPE_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second)
    return int(lags[best]) if is_alike else None


def _envelopes(audio: np.ndarray) -> np.ndarray:
    frequencies, _, spectrogram = signal.stft(audio, RATE, nperseg=WINDOW, noverlap=WINDOW - HOP)
    loudness = np.sqrt(np.abs(spectrogram[(BAND_HZ[0] < frequencies) & (frequencies < BAND_HZ[1])]))
    return loudness - loudness.mean(axis=1, keepdims=True)
