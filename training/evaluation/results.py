"""What an evaluation finds."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ...common.files import Location

RATE = 16000  # Of the metrics that know only one, and of the search for delays.
UNPROCESSED, CLEAN = "unprocessed", "clean"
FEW_SPEAKERS = 10  # With fewer, a bootstrap's intervals are markedly too narrow.


@dataclass(frozen=True)
class Score:
    """Of one file. A set's score is the weighted mean, which pools errors when the weights are reference lengths.

    A system's failure has the metric's worst value. Only a clip that no system could be scored on has none.
    """

    value: float | None = None
    weight: int = 1
    failure: str | None = None
    transcript: str | None = None
    reference_text: str | None = None
    sample_rate: int = RATE  # At which it was taken.


@dataclass(frozen=True)
class Mean:
    system: str
    subset: str
    metric: str
    mean: float | None
    std: float | None  # Over seeds.
    n: int  # Files.
    low: float | None = None  # Of the 95% interval. One speaker gives none.
    high: float | None = None
    sample_rates: tuple[int, ...] = ()  # At which the files were scored.


@dataclass(frozen=True)
class Difference:
    """`system` less `baseline`, with its 95% interval."""

    system: str
    baseline: str
    subset: str
    metric: str
    difference: float
    low: float | None
    high: float | None
    n: int
    speakers: int
    sample_rates: tuple[int, ...] = ()


@dataclass(frozen=True)
class Failure:
    system: str
    run: str
    file: str
    metric: str
    reason: str
    counted_as: float | None = None  # None: the file is left out for every system.


@dataclass(frozen=True)
class Example:
    file: str
    description: str
    audio: dict[str, Location]  # The clean reference if there is one, then each system's first seed.
    sample_rate: int = RATE  # At which it is played and drawn.


@dataclass(frozen=True)
class Results:
    folder: Location
    systems: list[str]
    metrics: list[str]
    subsets: list[str]
    num_files: int
    summary: list[Mean]
    differences: list[Difference]
    failures: list[Failure]
    models: dict[str, str]  # By metric.
    notes: list[str]
    examples: list[Example]
    figures: dict[str, Location] = field(default_factory=dict)
    by: list[str] = field(default_factory=list)  # The columns of the breakdowns. Their subsets are `column=value`.


def in_khz(sample_rates: Iterable[int]) -> str:
    return ", ".join(f"{rate / 1000:g}" for rate in sorted(set(sample_rates))) + " kHz"
