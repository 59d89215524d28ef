"""What is found and decided about sources and groups, as dataset.json keeps it. Opening a dataset imports no more."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt


@dataclass(frozen=True)
class Join:
    """Two groups that count as one."""

    groups: tuple[str, str]
    reason: Literal["identical", "copy", "declared", "pieces"]
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.reason == "declared":
            return f"splits.same joins {' and '.join(self.groups)}"
        if self.reason == "pieces":
            return f"{' and '.join(self.groups)} are named like pieces of one recording"
        return f"{' and '.join(self.files)} hold the same recording"


@dataclass(frozen=True)
class Tie:
    """Two speakers whose voices are so alike that they may be one person.

    Unlike a join it is a guess: its speakers keep their names, and whatever else places them outranks it.
    """

    groups: tuple[str, str]  # In sorted order.
    score: float
    parted: str | None = None  # Why the splits do not keep it, once they are made.
    is_firm: bool = False  # So close that it holds in a chain of any length.


@dataclass(frozen=True)
class ComparedVoices:
    method: str  # `spectrum`, or an encoder.
    speakers: NonNegativeInt
    is_cautious: bool  # There was too little to judge by, so only what is beyond doubt was tied.
    ties: tuple[Tie, ...]  # The strongest first.
    several_people: tuple[str, ...] = ()  # The groups of which much was left out as other voices.


@dataclass(frozen=True)
class BandShares:
    """Of a dataset's speech, its noise or its rooms."""

    full: float  # The share that fills the dataset's rate.
    by_rate: dict[int, float]  # By the lowest usual rate that holds it.

    @property
    def rates(self) -> str:
        return ", ".join(f"{share:.1%} at {rate / 1000:g} kHz" for rate, share in self.by_rate.items())


@dataclass(frozen=True)
class Move:
    """A group that is in another split than the reused dataset had it."""

    kind: str
    group: str
    was_called: str
    before: tuple[str, ...]
    after: str
    reason: str  # Completes "... because".
