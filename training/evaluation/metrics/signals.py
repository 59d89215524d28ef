"""The measures that need no pretrained model of ours."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy import fft, linalg

from ....common.code_hashes import require_same_code
from ....common.errors import UserError
from ....manifests.audio.dnsmos import dnsmos_scores
from ....pipeline.samples.mixing import power
from ....recipes.schema import SHORTEST_SECONDS
from ..measuring.delays import align
from ..measuring.lengths import LENGTH_SLACK_SECONDS
from ..measuring.sounds import RATE, Measured, Unscorable, read, read_as_it_is, read_with_reference
from . import METRICS, Metric, MultiRateMetric, PesqColumn
from .composite import composite_scores
from .pesq_pieces import pesq_score

# A perfect estimate would otherwise make the mean infinite.
SI_SDR_LIMIT_DB, SDR_LIMIT_DB, ATTENUATION_LIMIT_DB = 100, 50, 60
SDR_FILTER_TAPS = 512
STOI_RATE = 10_000


def si_sdr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    clean, estimate = (audio.astype(np.float64) - audio.mean() for audio in (clean, estimate))
    target = clean * (estimate @ clean) / (clean @ clean)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio_db = 10 * np.log10(np.sum(target**2) / np.sum((estimate - target) ** 2))
    return float(np.clip(ratio_db, -SI_SDR_LIMIT_DB, SI_SDR_LIMIT_DB))


def sdr_db(clean: np.ndarray, estimate: np.ndarray) -> float:
    """BSS Eval's, in which whatever a short filter can make of the reference counts as signal."""
    clean, estimate = clean.astype(np.float64), estimate.astype(np.float64)
    size = fft.next_fast_len(len(clean) + SDR_FILTER_TAPS, real=True)
    spectra = fft.rfft([clean, estimate], size)
    auto, cross = fft.irfft(spectra[0].conj() * spectra, size)[:, :SDR_FILTER_TAPS]
    explained = cross @ np.linalg.solve(linalg.toeplitz(auto), cross)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio_db = 10 * np.log10(explained / np.maximum(estimate @ estimate - explained, 0))
    return float(np.clip(ratio_db, -SDR_LIMIT_DB, SDR_LIMIT_DB))


def stoi(clean: np.ndarray, estimate: np.ndarray, sample_rate: int, extended: bool) -> float:
    import pystoi

    np.random.seed(0)  # ESTOI dithers from the global generator, which shows where the estimate has silent stretches.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # It would return 1e-5.
        try:
            return pystoi.stoi(clean, estimate, sample_rate, extended)
        except RuntimeWarning:
            raise Unscorable("STOI needs 0.4 s of speech") from None


class Pesq(PesqColumn, MultiRateMetric):
    """Perceived quality, by the `pesq` package: wide band, or narrow band for 8 kHz audio. It needs a reference."""

    title, variant = "PESQ", "wide band at 16 kHz"

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        return pesq_score(clean, estimate, sample_rate)


class Stoi(MultiRateMetric):
    """Short-time objective intelligibility, by `pystoi`. It needs a reference with 0.4 s of speech."""

    title, worst, packages = "STOI", 0.0, ("pystoi",)

    @classmethod
    def rate_taken(cls, clip_rate: int) -> int:
        return STOI_RATE  # The method itself resamples to it.

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        return stoi(clean, estimate, sample_rate, extended=False)


class Estoi(Stoi):
    """Extended STOI, by `pystoi`. It needs a reference with 0.4 s of speech."""

    title = "ESTOI"

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        return stoi(clean, estimate, sample_rate, extended=True)


class SiSdr(MultiRateMetric):
    """The scale-invariant signal-to-distortion ratio in dB, within ±100, with the mean removed. It needs a
    reference.
    """

    title, worst, decimals = "SI-SDR (dB)", -SI_SDR_LIMIT_DB, 2

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        return si_sdr_db(clean, estimate)


class Sdr(MultiRateMetric):
    """BSS Eval's signal-to-distortion ratio in dB, within ±50, with a filter of 512 taps. It needs a reference."""

    title, worst, decimals, variant = "SDR (dB)", -SDR_LIMIT_DB, 2, "as BSS Eval defines it"

    def score(self, clean: np.ndarray, estimate: np.ndarray, sample_rate: int = RATE) -> float:
        return sdr_db(clean, estimate)


def read_aligned(reference: Path, path: Path, delay: float, sample_rate: int = RATE) -> tuple[np.ndarray, np.ndarray]:
    """`delay` is in samples at RATE."""
    clean, estimate = read_with_reference(reference, path, sample_rate=sample_rate)
    delay *= sample_rate / RATE
    # A late system may add to the length, or lose the end.
    if min(abs(len(estimate) - len(clean) - added) for added in (0, delay)) > LENGTH_SLACK_SECONDS * sample_rate:
        lengths = f"{len(estimate) / sample_rate:.2f} s, and its reference {len(clean) / sample_rate:.2f} s"
        raise Unscorable(f"the audio lasts {lengths}")
    return align(clean, estimate, delay)


def compare(name: str, code: str, reference: Path | None, path: Path, delay: float, sample_rate: int) -> Measured:
    """`code` is the metric's `class_hash`, so that a score is kept only for the code that gave it."""
    require_same_code(METRICS.find(name), code)
    if reference is None:
        return _values(name, np.zeros(0, np.float32), read(path, sample_rate), sample_rate)
    try:
        return _values(name, *read_aligned(reference, path, delay, sample_rate), sample_rate)
    except Unscorable:
        # The system is at fault only if a perfect one would have a score.
        [clean] = read_with_reference(reference, sample_rate=sample_rate)
        try:
            _values(name, clean, clean, sample_rate)
        except Unscorable as error:
            raise Unscorable(str(error), is_of_clip=True) from None
        raise


def _values(name: str, clean: np.ndarray, estimate: np.ndarray, sample_rate: int) -> dict[str, float]:
    """Of that metric, and of those that are computed with it."""
    kind = METRICS.find(name)
    try:
        if len(estimate) < SHORTEST_SECONDS * sample_rate / 2:
            values = {name: np.nan}
        elif kind.measure == "composite":
            values = composite_scores(clean, estimate, sample_rate)
        else:
            rate = [sample_rate] if issubclass(kind, MultiRateMetric) else []
            values = {name: float(_instance(kind).score(clean.copy(), estimate.copy(), *rate))}
    except (Unscorable, UserError):
        raise
    except Exception as error:  # The metric's fault must not count against a system.
        raise UserError(f"The metric {name} failed: {type(error).__name__}: {error}") from error
    if not np.isfinite(list(values.values())).all():
        raise Unscorable("the score is not finite")
    return values


@cache
def _instance(kind: type[Metric]) -> Metric:
    return kind()


def dnsmos(path: Path) -> Measured:
    return dnsmos_scores(read(path), RATE)


def attenuation(noisy: Path, path: Path, sample_rate: int) -> Measured:
    """Of noise alone, so silence is the best result and no failure."""
    before, after = read(noisy, sample_rate), read_as_it_is(path, sample_rate)
    if after is None:
        raise Unscorable("the audio cannot be decoded, is too short or is not finite", may_pass=True)
    with np.errstate(divide="ignore"):
        ratio_db = 10 * np.log10(power(before) / np.float64(power(after)))
    return {"attenuation": float(min(ratio_db, ATTENUATION_LIMIT_DB))}
