"""Orders the licences that a recipe states. Only one that is named exactly counts as known."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from .markdown import Markdown, table, text

UNKNOWN, OTHER, NONE_NEEDED = "unknown", "other", "none"
GENERATED_CORPORA = frozenset({"shoebox", "coloured"})
# What each kind of licence asks for, and a pattern for its ids on the Hub. The strictest is first.
TERMS = {
    "No licence is stated, so no use is known to be allowed": UNKNOWN,
    "Its own terms: read them": OTHER,
    "No commercial use, and no derived works": r"cc-by-nc-nd-[34]\.0",
    "No derived works": r"cc-by-nd-4\.0",
    "No commercial use; give credit, and share alike": r"cc-by-nc-sa-[234]\.0",
    "No commercial use; give credit": r"cc-by-nc-[234]\.0",
    "Give credit, and share alike": r"cc-by-sa-[34]\.0|odbl|cdla-sharing-1\.0|gpl-[23]\.0",
    "Give credit": r"cc-by-([234]\.0|2\.5)|odc-by|apache-2\.0|mit|bsd-[23]-clause|cdla-permissive-[12]\.0",
    "No conditions": r"cc0-1\.0|pddl|unlicense",
    "noisemill generates it": NONE_NEEDED,
}
OTHER_SPELLINGS = {
    "cc-by-4.0-(before-release-0.92:-odc-by-1.0)": "cc-by-4.0",
    "cc-by-nc-4.0-(non-commercial)": "cc-by-nc-4.0",
    "cc0": "cc0-1.0",
    "odbl-1.0": "odbl",
    "odc-by-1.0": "odc-by",
}


def rank_licences(sources: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each `licence` with its `id` on the Hub, its `terms` and the names of its `sources`. The strictest is first."""
    names: dict[tuple[int, str, str], set[str]] = {}
    for source in sources:
        licence, hub_id = _identify(source["licence"], source["corpus"])
        rank = next(rank for rank, ids in enumerate(TERMS.values()) if re.fullmatch(ids, hub_id))
        names.setdefault((rank, licence, hub_id), set()).add(source["name"])
    return [
        {"licence": licence, "id": hub_id, "terms": list(TERMS)[rank], "sources": sorted(source_names)}
        for (rank, licence, hub_id), source_names in sorted(names.items())
    ]


def _identify(stated: str | None, corpus: str) -> tuple[str, str]:
    if not (stated and stated.strip()):
        return ("none needed", NONE_NEEDED) if corpus in GENERATED_CORPORA else (UNKNOWN, UNKNOWN)
    spelled = re.sub(r"[\s_-]+", "-", stated.strip().lower())
    spelled = OTHER_SPELLINGS.get(spelled, spelled)
    is_known = spelled != NONE_NEEDED and any(re.fullmatch(ids, spelled) for ids in TERMS.values())
    return stated, spelled if is_known else OTHER


def hub_licences(ranked: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(licence["id"] for licence in ranked if licence["id"] != NONE_NEEDED)) or [UNKNOWN]


def licence_table(ranked: Iterable[Mapping[str, Any]]) -> Markdown:
    rows = ([text(licence["licence"]), licence["terms"], text(", ".join(licence["sources"]))] for licence in ranked)
    return table(["Licence", "In short", "Sources"], rows)
