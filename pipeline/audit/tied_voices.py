"""Checks that the shards keep alike voices together where the build says so, and says what that cannot prove."""

from typing import Any, NamedTuple

from ...common.wording import counted
from .inventory import Inventory, Problem

NOT_COMPARED = "Voices were not compared, so one person with two names may be in two splits."
TOO_FEW = "With {} there are too few to judge what is alike, so only voices beyond doubt were tied."
NO_PROOF = "Voices are only compared, so one person on another day or microphone may pass for two people."
PARTED = "The splits part {} of alike voices. Listen to them in the report."


class TieFindings(NamedTuple):
    ties: list[dict[str, Any]]  # The strongest first: two `speakers`, their `splits`, the `score` and why `parted`.
    problems: list[Problem]
    unproved: list[str]


def check_ties(inventory: Inventory) -> TieFindings:
    described, problems = inventory.dataset.description, []
    ties: list[dict[str, Any]] = []
    for tie in described.ties:
        first, second = (
            [name for name, split in inventory.splits.items() if ("speaker", group) in split.groups]
            for group in tie.groups
        )
        if not (first and second):
            continue
        together = [name for name in first if name in second]
        splits = [together[0]] * 2 if together else [first[0], second[0]]
        if not (together or tie.parted):
            where = " and ".join(f"{group} in {split}" for group, split in zip(tie.groups, splits, strict=True))
            problems.append(Problem("overlap", f"the voices of {where} are tied", inventory.name))
        ties.append({"speakers": list(tie.groups), "splits": splits, "score": tie.score, "parted": tie.parted})
    if len(inventory.splits) < 2 or "speaker" not in described.recipe.splits.disjoint:
        return TieFindings(ties, problems, [])
    if described.voices is None:
        return TieFindings(ties, problems, [NOT_COMPARED])
    unproved = [TOO_FEW.format(counted(described.voices.speakers, "speaker"))] if described.voices.is_cautious else []
    if count := sum(len(set(tie["splits"])) > 1 for tie in ties):
        unproved.append(PARTED.format(counted(count, "pair")))
    return TieFindings(ties, problems, [*unproved, NO_PROOF])
