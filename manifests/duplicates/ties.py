"""Speakers whose voices are so alike that they may be one person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tie:
    """Unlike a join it is a guess: its speakers keep their names, and whatever else places them outranks it."""

    groups: tuple[str, str]  # In sorted order.
    score: float


@dataclass(frozen=True)
class Ties:
    found: tuple[Tie, ...]  # The strongest first.
    method: str  # `spectrum`, or an encoder.
    num_speakers: int  # Those that were compared.
    is_cautious: bool  # There was too little to judge by, so only what is beyond doubt was tied.

    def describe(self, parted: Mapping[Tie, str]) -> dict[str, Any]:
        """For dataset.json. `parted` says why, for each tie that the splits do not keep."""
        ties = [{"groups": list(tie.groups), "score": tie.score, "parted": parted.get(tie)} for tie in self.found]
        return {"method": self.method, "speakers": self.num_speakers, "is_cautious": self.is_cautious, "ties": ties}
