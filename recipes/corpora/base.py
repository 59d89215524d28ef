"""What every corpus module provides."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from pydantic import Field

from ..fields import Name, Section

Role = Literal["speech", "noise", "rir"]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Mapper(Protocol):
    """Applies a function to items, wherever it likes, and returns the results in order."""

    def __call__(self, function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]: ...


@dataclass(frozen=True)
class Workspace:
    """What a source needs if it has to make its files."""

    seed: int
    sample_rate: int
    folder: Path
    map: Mapper


@dataclass(frozen=True)
class SourceFile:
    location: str
    path: str  # Relative to the source: the name that keys and metadata use.
    group: str
    language: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class Skip:
    path: str
    reason: str


@dataclass
class Listing:
    files: list[SourceFile] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)


class BaseSource(Section):
    name: Name
    role: Role
    max_skipped_share: float = Field(default=0.1, ge=0, le=1)

    def check(self) -> None:
        """Raises on what shows at a glance, so that a typo does not wait for a model's download."""

    @abstractmethod
    def listing(self, workspace: Workspace) -> Listing:
        """The source's files, in an order that does not depend on the file system."""
