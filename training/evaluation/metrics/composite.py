"""CSIG, CBAK and COVL: listeners' ratings of the speech, the background and the whole, as regressions on four measures.

From Hu and Loizou, "Evaluation of objective quality measures for speech enhancement" (2008). Where their program has
details of its own, they are followed, since published tables come from it. As in those of VoiceBank+DEMAND, PESQ is
wide band at 16 kHz, and the log-likelihood ratio is not capped.
"""

import numpy as np
from scipy import fft, signal

from . import NARROW_BAND_RATE
from .pesq_pieces import pesq_score
from .spectral import frame_blocks

# A constant, and then the weights of PESQ, the log-likelihood ratio, the spectral slope and the segmental SNR.
REGRESSIONS = {
    "csig": (3.093, 0.603, -1.029, -0.009, 0),
    "cbak": (1.634, 0.478, 0, -0.007, 0.063),
    "covl": (1.594, 0.805, -0.512, -0.007, 0),
}
RATINGS = (1, 5)
WINDOW_MS, HOPS_PER_WINDOW = 30, 4
KEPT_SHARE = 0.95  # Of the frames, for the two distances. The furthest are dropped.
SNR_LIMITS_DB = (-10, 35)
NARROW_BAND_ORDER, WIDE_BAND_ORDER = 10, 16
NUM_BANDS, LOWEST_CENTRE_HZ, NARROWEST_HZ = 25, 50, 70
LEAST_BAND_GAIN, LEAST_BAND_POWER = np.exp(-30 / 4.606), 1e-10
# Klatt's: a band this far under the frame's peak, or under its nearest peak, counts half.
GLOBAL_PEAK_DB, LOCAL_PEAK_DB = 20, 1
EPSILON = np.finfo(float).eps


def composite_scores(clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> dict[str, float]:
    """At 8 or 16 kHz."""
    quality, order = pesq_score(clean, estimate, sample_rate), WIDE_BAND_ORDER
    if sample_rate == NARROW_BAND_RATE:  # The regressions were fitted to the raw score, so P.862.1's mapping is undone.
        quality, order = (4.6607 - np.log(4 / (quality - 0.999) - 1)) / 1.4945, NARROW_BAND_ORDER
    size = sample_rate * WINDOW_MS // 1000
    hop, window = size // HOPS_PER_WINDOW, signal.windows.hann(size + 2)[1:-1]
    bands = _critical_bands(sample_rate, 2 ** (2 * size - 1).bit_length())
    ratios, slopes, snrs_db = [], [], []
    for blocks in zip(*(frame_blocks(audio[:-hop], size, hop) for audio in (clean, estimate)), strict=True):
        frames = np.stack(blocks) * window  # (2, frames, samples): the reference's, and the estimate's.
        power = np.square(np.abs(fft.rfft(frames, 2 * (len(bands) - 1))))
        ratios.append(_log_likelihood_ratios(fft.irfft(power)[..., : order + 1]))
        slopes.append(_slope_distances(10 * np.log10(np.maximum(power @ bands, LEAST_BAND_POWER))))
        speech, error = (np.square(part).sum(axis=1) for part in (frames[0], frames[0] - frames[1]))
        snrs_db.append(np.clip(10 * np.log10(speech / (error + EPSILON) + EPSILON), *SNR_LIMITS_DB))
    measures = (1, quality, _mean_of_nearest(ratios), _mean_of_nearest(slopes), np.concatenate(snrs_db).mean())
    return {name: float(np.clip(np.dot(weights, measures), *RATINGS)) for name, weights in REGRESSIONS.items()}


def _mean_of_nearest(blocks: list[np.ndarray]) -> float:
    distances = np.sort(np.concatenate(blocks))
    return float(distances[: round(KEPT_SHARE * len(distances))].mean())


def _log_likelihood_ratios(correlations: np.ndarray) -> np.ndarray:
    """How much more of the reference the estimate's linear predictor leaves than its own. Takes (2, frames, lags)."""
    correlations = correlations[:, correlations[0, :, 0] > 0]  # Digital silence has no spectrum to be near to.
    # These keep a pure tone solvable, and give a silent estimate a flat spectrum.
    correlations[..., 0] = correlations[..., 0] * (1 + 1e-13) + np.finfo(float).tiny
    lags = np.arange(correlations.shape[-1])
    matrices = correlations[..., abs(lags[:, None] - lags)]
    predictors = np.linalg.solve(matrices[..., 1:, 1:], correlations[..., 1:, None])[..., 0]
    filters = np.insert(-predictors, 0, 1, axis=-1)
    least, left = np.einsum("sfi,fij,sfj->sf", filters, matrices[0], filters)
    return np.log(left / least)


def _slope_distances(levels_db: np.ndarray) -> np.ndarray:
    """Klatt's weighted spectral slope distance. Takes (2, frames, bands)."""
    slopes, lower, bands = np.diff(levels_db), levels_db[..., :-1], np.arange(NUM_BANDS - 1)
    is_rising = slopes > 0
    # Uphill from each band lies its peak. On a rising slope, the authors' program stops one band short of it.
    above = np.minimum.accumulate(np.where(is_rising, len(bands), bands)[..., ::-1], axis=-1)[..., ::-1] - 1
    below = np.maximum.accumulate(np.where(is_rising, bands, -1), axis=-1) + 1
    peaks = np.take_along_axis(levels_db, np.where(is_rising, above, below), axis=-1)
    weights = GLOBAL_PEAK_DB / (GLOBAL_PEAK_DB + levels_db.max(axis=-1, keepdims=True) - lower)
    weights *= LOCAL_PEAK_DB / (LOCAL_PEAK_DB + peaks - lower)
    return np.average(np.square(slopes[0] - slopes[1]), axis=-1, weights=weights.mean(axis=0))


def _critical_bands(sample_rate: int, fft_size: int) -> np.ndarray:
    """(bins, bands): Gaussian filters of equal area, each centred one bandwidth above the last, up to 3.6 kHz."""
    bins, bin_hz = np.arange(fft_size // 2 + 1), sample_rate / fft_size
    filters, centre_hz = [], float(LOWEST_CENTRE_HZ)
    for _ in range(NUM_BANDS):
        width_hz = max(NARROWEST_HZ, 0.537025 * centre_hz**0.79)  # This gives the published table of bandwidths.
        gains = NARROWEST_HZ / width_hz * np.exp(-11 * np.square((bins - centre_hz // bin_hz) * bin_hz / width_hz))
        filters.append(gains * (gains > LEAST_BAND_GAIN))
        centre_hz += width_hz
    return np.transpose(filters)
