"""The screen's measures against their limits, and the voices that were tied, with something to hear of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from ...manifests.screening.records import RuleTotals
from ..dataset.provenance.excerpts import MOST_TIES_PLAYED
from ..dataset.records.description import Description
from .charts import counted_histogram
from .pages import Player, make_players

Excerpts = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class RulePanel:
    reason: str
    totals: RuleTotals
    chart: Markup
    players: list[Player]


def rule_panels(description: Description, excerpts: Excerpts) -> list[RulePanel]:
    if not (description.curation and description.curation.segments):
        return []
    panels = []
    for reason, rule in description.curation.rules.items():
        sides = {"Within the limit": rule.nearest_kept, "Past the limit": rule.nearest_taken}
        captions = {f"{side}, at {one.value:g}: {one.name}": one.label for side, one in sides.items() if one}
        chart = counted_histogram(rule.counts, rule.edges, rule.limit, rule.key.startswith("min_"), rule.measure)
        panels.append(RulePanel(reason, rule, chart, _players(captions, excerpts, description)))
    return panels


def tied_voices(description: Description, excerpts: Excerpts) -> list[tuple[Any, list[Player]]]:
    """The ties of which the dataset keeps both voices."""
    audible = [tie for tie in description.ties if all(group in excerpts for group in tie.groups)][:MOST_TIES_PLAYED]
    return [(tie, _players({group: group for group in tie.groups}, excerpts, description)) for tie in audible]


def _players(labels: Mapping[str, str], excerpts: Excerpts, description: Description) -> list[Player]:
    """`labels` are those of the excerpts, by caption."""
    waveforms = [(caption, excerpts[label]) for caption, label in labels.items() if label in excerpts]
    return make_players(waveforms, description.recipe.sample_rate) if waveforms else []
