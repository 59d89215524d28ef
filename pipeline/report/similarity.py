"""How much closer the speaker embeddings of a sample's positives lie to its anchor than those of its negatives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from .charts import COLOURS, overlaid_histogram
from .pages import Table
from .realised import bin_edges

KINDS = {"positives": COLOURS[4], "negatives": COLOURS[5]}


@dataclass(frozen=True)
class Similarity:
    chart: Markup
    table: Table
    colours: dict[str, str]
    samples: int
    ordered_share: float | None  # Of triplets, those whose positive is the closer.


def measure_similarity(samples: Sequence[Mapping[str, np.ndarray]]) -> Similarity | None:
    if not samples:
        return None
    anchors = _normalise(np.stack([sample["speaker"] for sample in samples]))
    cosines = {
        kind: np.stack([_normalise(own[kind]) @ anchor for own, anchor in zip(samples, anchors, strict=True)])
        for kind in KINDS
        if len(samples[0][kind])
    }
    rows = [
        [kind.capitalize(), own.size, *(f"{value:z.3f}" for value in (own.mean(), *np.quantile(own, [0.05, 0.95])))]
        for kind, own in cosines.items()
    ]
    series = [(KINDS[kind], own.ravel()) for kind, own in cosines.items()]
    edges = bin_edges(np.concatenate([values for _, values in series]))
    is_complete = len(cosines) == len(KINDS)
    return Similarity(
        overlaid_histogram(series, edges, "Cosine with the anchor"),
        Table(["Anchor with", "Pairs", "Mean", "5%", "95%"], rows),
        {kind: KINDS[kind] for kind in cosines},
        len(samples),
        float(np.mean(cosines["positives"][:, :, None] > cosines["negatives"][:, None])) if is_complete else None,
    )


def _normalise(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)
