"""How well the speaker embeddings tell an anchor's positives from its negatives, by the anchor's SNR."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

import numpy as np

KINDS = ("positives", "negatives")
# Another speaker's positives. Negatives are clean, so even random weights can tell them apart by the noise alone.
CONTROLS = "controls"
SNR_EDGES_DB = range(-10, 31, 5)
SNR_BANDS = (
    f"below {SNR_EDGES_DB[0]}",
    *(f"{low} to {high}" for low, high in pairwise(SNR_EDGES_DB)),
    f"{SNR_EDGES_DB[-1]} or more",
)
CLEAN, UNLABELLED = "clean", "not given"
MOST_EQUAL_ERROR_RATE = 0.1  # Of embeddings that separate.
HISTOGRAM_BINS = 40
HEADINGS = ("SNR (dB)", "Anchors", "Positives", "5%", "Negatives", "95%", "EER", "Control")


class Cosines(TypedDict):
    pairs: int
    p5: float
    median: float
    p95: float


class SnrBand(TypedDict):
    band: str
    anchors: int
    positives: Cosines | None
    negatives: Cosines | None
    controls: Cosines | None
    equal_error_rate: float | None  # Of the positives against the negatives.
    control_equal_error_rate: float | None


class Histogram(TypedDict):
    edges: list[float]
    pairs: dict[str, list[int]]  # By kind.


class Separation(TypedDict):
    """A dataset's `groupings` in the audit. It fails no audit, since the shards are still what they claim to be."""

    separates: bool | None  # Whether both equal error rates are low enough. None if neither can be measured.
    statement: str
    overall: SnrBand
    by_snr: list[SnrBand]
    histogram: Histogram


class _Distribution(NamedTuple):
    cosines: np.ndarray  # Ascending.
    pairs: np.ndarray  # How many have each.


class CosineTally:
    """Counts pairs by their cosine, so its size has a bound, and the order of shards changes nothing."""

    def __init__(self) -> None:
        self._anchors: Counter[str] = Counter()
        self._pairs: defaultdict[tuple[str, str], Counter[float]] = defaultdict(Counter)  # By band and kind.
        self._previous_speaker: str | None = None
        self._previous_positives = np.empty(0)

    def add(self, metadata: Mapping[str, Any], embeddings: Mapping[str, np.ndarray]) -> None:
        """Its controls are the positives of the sample before it, which suits samples that are shuffled."""
        vectors = {kind: normalise(embeddings[kind].astype(np.float64)) for kind in ("speaker", *KINDS)}
        if metadata["speaker"] != self._previous_speaker:
            vectors[CONTROLS] = self._previous_positives
        self._previous_speaker, self._previous_positives = metadata["speaker"], vectors["positives"]
        if not any(len(vectors[kind]) for kind in KINDS):
            return
        band, anchor = _band_of(metadata), vectors.pop("speaker")
        self._anchors[band] += 1
        for kind in (kind for kind in vectors if len(vectors[kind])):
            cosines = np.sum(vectors[kind] * anchor, axis=1)
            # The distance is what is rounded, since some encoders put every pair above 0.99.
            distances = (1 - cosines).clip(0, 2).astype(np.float16).tolist()
            self._pairs[band, kind].update(1 - distance for distance in distances)

    def update(self, other: "CosineTally") -> None:
        self._anchors.update(other._anchors)
        for key, pairs in other._pairs.items():
            self._pairs[key].update(pairs)

    def summarise(self) -> Separation | None:
        if not (bands := [band for band in (*SNR_BANDS, CLEAN, UNLABELLED) if band in self._anchors]):
            return None
        overall, by_snr = self._describe("all", bands), [self._describe(band, [band]) for band in bands]
        return {
            "separates": _separates(overall),
            "statement": _statement(overall, by_snr),
            "overall": overall,
            "by_snr": by_snr,
            "histogram": _histogram({kind: pooled for kind in KINDS if (pooled := self._pool(bands, kind))}),
        }

    def _pool(self, bands: Sequence[str], kind: str) -> _Distribution | None:
        pairs = sum((self._pairs[band, kind] for band in bands), Counter[float]())
        return _Distribution(*np.array(sorted(pairs.items())).T) if pairs else None

    def _describe(self, name: str, bands: Sequence[str]) -> SnrBand:
        positives, negatives, controls = (self._pool(bands, kind) for kind in (*KINDS, CONTROLS))
        return {
            "band": name,
            "anchors": sum(self._anchors[band] for band in bands),
            "positives": _percentiles(positives) if positives else None,
            "negatives": _percentiles(negatives) if negatives else None,
            "controls": _percentiles(controls) if controls else None,
            "equal_error_rate": _equal_error_rate(positives, negatives) if positives and negatives else None,
            "control_equal_error_rate": _equal_error_rate(positives, controls) if positives and controls else None,
        }


def normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-20)


def table_rows(separation: Separation) -> list[list[str]]:
    """Under HEADINGS: each kind's median cosine, and its tail that faces the other kind."""

    def cells(cosines: Mapping[str, Any] | None, tail: str) -> list[str]:
        return [f"{cosines[name]:z.3f}" if cosines else "" for name in ("median", tail)]

    return [
        [
            row["band"],
            f"{row['anchors']:,}",
            *cells(row["positives"], "p5"),
            *cells(row["negatives"], "p95"),
            *("" if rate is None else f"{rate:.1%}" for rate in _error_rates(row)),
        ]
        for row in (*separation["by_snr"], separation["overall"])
    ]


def _band_of(metadata: Mapping[str, Any]) -> str:
    if metadata["snr_db"] is None:
        return CLEAN if metadata.get("mixture") == "clean" else UNLABELLED
    return SNR_BANDS[bisect_right(SNR_EDGES_DB, metadata["snr_db"])]


def _percentiles(distribution: _Distribution) -> Cosines:
    cumulative = distribution.pairs.cumsum()
    places = np.searchsorted(100 * cumulative, cumulative[-1] * np.array([5, 50, 95]))
    p5, median, p95 = distribution.cosines[places].round(6).tolist()
    return {"pairs": int(cumulative[-1]), "p5": p5, "median": median, "p95": p95}


def _equal_error_rate(positives: _Distribution, negatives: _Distribution) -> float:
    """Where the ROC, drawn straight between its points, has as many misses as false alarms."""
    thresholds = np.append(np.union1d(positives.cosines, negatives.cosines), np.inf)

    def share_below(distribution: _Distribution) -> np.ndarray:
        cumulative = np.append(0, distribution.pairs.cumsum())
        return cumulative[np.searchsorted(distribution.cosines, thresholds)] / cumulative[-1]

    misses, false_alarms = share_below(positives), 1 - share_below(negatives)
    return round(float(np.interp(0, misses - false_alarms, misses)), 6)


def _histogram(distributions: Mapping[str, _Distribution]) -> Histogram:
    edges = np.histogram_bin_edges(np.concatenate([cosines for cosines, _ in distributions.values()]), HISTOGRAM_BINS)
    pairs = {
        kind: np.histogram(cosines, edges, weights=counts)[0].astype(int).tolist()
        for kind, (cosines, counts) in distributions.items()
    }
    return {"edges": edges.tolist(), "pairs": pairs}


def _error_rates(band: SnrBand) -> tuple[float | None, float | None]:
    return band["equal_error_rate"], band["control_equal_error_rate"]


def _separates(band: SnrBand) -> bool | None:
    rates = [rate for rate in _error_rates(band) if rate is not None]
    return max(rates) <= MOST_EQUAL_ERROR_RATE if rates else None


def _statement(overall: SnrBand, by_snr: Sequence[SnrBand]) -> str:
    rates = zip(_error_rates(overall), ("the negatives", "other speakers in noise"), strict=True)
    if not (measured := " and ".join(f"{rate:.1%} against {whom}" for rate, whom in rates if rate is not None)):
        return f"With no {'negatives' if overall['positives'] else 'positives'}, there is no equal error rate."
    figures = f"The equal error rate is {measured}. Chance is 50%, and the bar is {MOST_EQUAL_ERROR_RATE:.0%}."
    if not _separates(overall):
        return (
            f"The groupings do NOT separate by voice. {figures} The speaker encoder may not recognise people, its "
            "weights may be wrong, or the mixtures may be too hard for it."
        )
    weak_bands = ", ".join(band["band"] for band in by_snr if _separates(band) is False)
    return f"The groupings separate. {figures}" + (f" These SNRs miss it: {weak_bands}." if weak_bands else "")
