"""What every corpus module provides."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from ...common.errors import UserError
from ...common.mapping import Mapper
from ...common.streams.locations import is_loose, is_pattern, refuse_piece
from ...common.streams.objects import Blob
from ...common.streams.tree import Tree
from ..fields import Name, Section
from ..filters import FUNCTIONS, Filter
from .cells import Value

if TYPE_CHECKING:
    from upath import UPath

Role = Literal["speech", "noise", "rir", "pairs"]
Hours = Annotated[float, Field(gt=0, le=1_000_000)]
TIME_TOLERANCE_S = 1e-3  # Tables and manifests round their times.
MOST_TIME_S, MOST_CHANNEL = 10_000_000, 65_535


@dataclass(frozen=True)
class Workspace:
    """What a source needs to find its files, or to make them."""

    seed: int
    sample_rate: int
    folder: "Path | UPath"
    map: Mapper
    is_filled: bool = False  # The folder has the files already: it is a finished dataset's, or a copy of one's.
    tree: Tree = field(default_factory=Tree)
    only: set[str] | None = None  # The paths of the files that are wanted, where a source makes them.


@dataclass(frozen=True)
class Pair:
    """What a corpus says of a noisy file that it provides."""

    clean: str | None  # The reference's location. A test set may have none.
    test_set: str | None = None  # The name of its split, if it belongs to an official test set.
    noise_groups: tuple[str, ...] = ()
    snr_db: float | None = None


@dataclass(frozen=True)
class Part:
    """A stretch or a channel of a file, where a manifest names one."""

    id: str  # Tells it from the file's other parts.
    offset_s: float = 0.0
    duration_s: float | None = None
    channel: int | None = None

    @classmethod
    def at(cls, offset_s: float, duration_s: float | None, channel: int | None) -> Self:
        return cls(f"{offset_s}+{duration_s}@{channel}", offset_s, duration_s, channel)


@dataclass(frozen=True)
class SourceFile:
    location: str  # Of a pair, the noisy file.
    path: str  # Relative to the source: the name that keys and metadata use.
    group: str  # `namespace:id`. Groups of one name share a split even across roles, as a room's noise and RIRs do.
    language: str | None = None
    text: str | None = None
    part: Part | None = None
    pair: Pair | None = None
    # The corpus does not say who speaks, so the group may hold anyone, and cannot be held out.
    train_only: bool = False
    columns: Mapping[str, Value] = field(default_factory=dict, hash=False)  # Whatever else the source says of it.

    @property
    def locations(self) -> tuple[str, ...]:
        """Its own, and that of a pair's clean side."""
        return (self.location, self.pair.clean) if self.pair and self.pair.clean else (self.location,)


@dataclass(frozen=True)
class Skip:
    path: str
    reason: str


@dataclass
class Listing:
    files: list[SourceFile] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    # Groups that this source's test sets hold or may hold, beyond those that its pairs name. Mixing leaves them out.
    reserved: set[str] = field(default_factory=set)
    # Groups whose names say that they are pieces of one recording.
    pieces: list[tuple[str, str]] = field(default_factory=list)
    # The build fills it in: where the bytes of a location are, if that is no local file. None if the source is gone.
    blobs: dict[str, Blob | None] = field(default_factory=dict)


class BaseSource(Section):
    """A subclass's fields are its keys in the recipe."""

    name: Name = Field(
        description="A name of your choice, of letters, digits, `-` and `_`. The samples' keys depend on it, and it "
        "is the namespace of your own groups."
    )
    role: Role = Field(
        description="What the audio is: clean speech, noise, room impulse responses (RIRs), or noisy files with their "
        "clean references."
    )
    corpus: str = Field(
        description="How its files are found: one of the shipped kinds, or a class of your own as `module:Class`."
    )
    licence: str | None = Field(
        default=None,
        description="The audio's licence, which the dataset records. A public corpus has its own by default.",
    )
    hours: Hours | dict[Name, Hours] | None = Field(
        default=None,
        description="The most hours to take: one number, or a mapping such as `{train: 20, test: 1}`, with which the "
        "source serves only those splits. Speech counts as its samples, copies included, and noise and "
        "RIRs as their recordings. Official test sets stay whole.",
    )
    keep: Filter | None = Field(
        default=None,
        description="A SQL condition, such as `gender = 'female' and duration_s > 2`. Only what meets it is used. It "
        "sees the source's columns, the screen's measures, `source`, `path`, `group`, `language`, `text`, "
        "`duration_s`, `enhanced_by`, a pair's `snr_db` and an RIR's `rt60_s`. It may call "
        f"{', '.join(FUNCTIONS)}.",
    )
    max_skipped_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The build stops if more than this share of the source's files are lost, as damaged ones are.",
    )

    def check(self) -> None:
        """Raises on what shows at a glance, so that a typo does not wait for a model's download."""

    @abstractmethod
    def listing(self, workspace: Workspace) -> Listing:
        """The source's files, in an order that does not depend on the file system."""


class StoredSource(BaseSource):
    """A source whose files exist already. Loading the recipe makes `path` absolute, unless it is a URL."""

    path: str = Field(
        description="Where the source is: a path from `root`, or a URL. A tar or a zip is read as the folder that it "
        "holds."
    )

    def check(self) -> None:
        """It lists no remote folder and reads no archive."""
        if is_loose(self.path):
            self._check_path(Tree())
        elif not is_pattern(self.path) and not Tree().may_be_there(self.path):
            raise UserError(f"Source {self.name}: {self.path} is not there. Correct its `path`, or `root`.")

    def _check_path(self, tree: Tree) -> None:
        if not tree.is_folder(self.path):
            refuse_piece(self.path)
            raise UserError(f"Source {self.name}: {self.path} is not a folder. Correct its `path`, or `root`.")
