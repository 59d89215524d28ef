"""The page's chart and table of the anchors' cosines with their positives and negatives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from ..audit.separation import HEADINGS, KINDS, CosineTally, Separation, table_rows
from .charts import COLOURS, overlaid_histogram
from .pages import Table
from .samples import SampleReader

MOST_SAMPLES = 200
KIND_COLOURS = dict(zip(KINDS, COLOURS[4:], strict=True))


@dataclass(frozen=True)
class Similarity:
    separation: Separation
    is_audited: bool
    chart: Markup
    table: Table
    colours: dict[str, str]


def show_similarity(audit: Mapping[str, Any] | None, reader: SampleReader, index: pa.Table) -> Similarity | None:
    audited = audit["datasets"][0] if audit else {}
    is_audited = "groupings" in audited
    if not (separation := audited["groupings"] if is_audited else _measure_some(reader, index)):
        return None
    edges, pairs = separation["histogram"]["edges"], separation["histogram"]["pairs"]
    colours = {kind: colour for kind, colour in KIND_COLOURS.items() if kind in pairs}
    chart = overlaid_histogram({colours[kind]: pairs[kind] for kind in colours}, edges, "Cosine with the anchor")
    return Similarity(separation, is_audited, chart, Table(HEADINGS, table_rows(separation)), colours)


def _measure_some(reader: SampleReader, index: pa.Table) -> Separation | None:
    """For a dataset whose audit is missing, or is older than this measure."""
    groups, tally = reader.dataset.description.recipe.groups, CosineTally()
    if groups.positives + groups.negatives:
        ungrouped = [*reader.dataset.test_sets, *reader.dataset.description.frozen]
        is_tested = pc.is_in(index["split"], pa.array(ungrouped, pa.string()))
        grouped = index.filter(pc.and_not(pc.is_valid(index["speaker"]), is_tested))
        for sample in reader.read(reader.choose(grouped, MOST_SAMPLES, "similarity"), ["json", "speaker", *KINDS]):
            tally.add(sample["json"], sample)
    return tally.summarise()
