"""When two names may mean one speaker, noise or room. Every kind of source is held to the same rules."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import ClassVar, Self

from pydantic import Field, field_validator, model_validator

from ...common.errors import UserError
from .base import BaseSource, Listing, StoredSource

# Not after a decimal point: rt60_0.05 is not rt60_0.5.
LEADING_ZEROS = re.compile(r"(?<!\d)(?<!\d\.)0+(?=\d)")
ZERO_DECIMALS = re.compile(r"^(\d+)[.,]0+$")
# With the halves of a surrogate pair, which JSON can spell and UTF-8 cannot.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
SURROGATE = re.compile(r"[\ud800-\udfff]")
# city-1, city_001, city (2), city.part3 and city001, but not n1 or p225.
PIECE_NUMBER = re.compile(
    r"(?<=[^/\s._-])(?:[\s._-]{1,3}(?:part|pt|piece|chunk|seg|segment)?[\s._-]?\d+|\s?\(\d+\)|(?<=[^\W\d_]{3})\d+)$"
)


class Spellings:
    """Two spellings of one id would put one speaker in two splits, and may as well be two speakers."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, str]] = {}
        self._accepted: set[str] = set()

    def clash(self, group: str, place: str) -> tuple[str, str] | None:
        """Notes a group, and gives the earlier one that is only spelled otherwise, with its place."""
        if group in self._accepted:
            return None
        if (first := self._first.setdefault(plain_spelling(group), (group, place)))[0] != group:
            return first
        self._accepted.add(group)
        return None


def plain_spelling(group: str) -> str:
    """What all the ways to spell a group have in common."""
    namespace, _, name = unicodedata.normalize("NFKC", group).casefold().partition(":")
    visible = "".join(character for character in name if unicodedata.category(character) != "Cf").strip().rstrip(".")
    unpadded = LEADING_ZEROS.sub("", ZERO_DECIMALS.sub(r"\1", visible))
    return "".join(f"{namespace}:{unpadded}".split())


def check_names(listings: Iterable[tuple[BaseSource, Listing]]) -> None:
    """All sources together, since they may share a namespace."""
    spellings = Spellings()
    for source, listing in listings:
        for group in sorted(listing.reserved):
            if earlier := spellings.clash(group, place := f"the test sets of {source.name}"):
                raise _spelled_twice(group, place, *earlier)
        for file in listing.files:
            place, groups = f"{source.name}/{file.path}", (file.group, *(file.pair.noise_groups if file.pair else ()))
            if name := next(filter(UNPRINTABLE.search, (place, *groups, file.language or "")), None):
                raise UserError(
                    f"Source {source.name}: {name!r} holds a control character, such as the carriage return that a "
                    "list from Windows leaves on each name. Rename it."
                )
            if bare := [group for group in groups if not all(group.partition(":"))]:
                raise UserError(f"The group of {place} is {bare[0]!r}. Write it as namespace:id, such as mine:anna.")
            if file.text and SURROGATE.search(file.text):
                raise UserError(f"The transcript of {place} holds half of a character. Correct it.")
            for group in groups:
                if earlier := spellings.clash(group, place):
                    raise _spelled_twice(group, place, *earlier)


def _spelled_twice(group: str, place: str, earlier: str, earlier_place: str) -> UserError:
    return UserError(
        f"The group {group!r} ({place}) is spelled {earlier!r} in {earlier_place}. They differ only by case, spaces, "
        "Unicode form or leading zeros. If they are one, spell them alike. If not, rename one."
    )


class NamedSource(StoredSource):
    """A user's own files, whose groups may have to be told from their names."""

    keep_apart_pattern: ClassVar[str] = "(.+)"  # Gives the groups that there are with no pattern.
    group_pattern: str | None = Field(
        default=None,
        max_length=1000,
        description="A regular expression whose one capture, in a file's path or its recording's id, is the group, "
        "such as `^([^_]+)_`. Tables and manifests take it only for noise and RIRs that state no group.",
    )
    speaker: str | None = Field(
        default=None,
        pattern=r"\S",
        description="Who speaks, in a corpus of one speaker that names nobody. It may have a namespace, as in "
        "`librivox:123`.",
    )

    @model_validator(mode="after")
    def _check_speaker(self) -> Self:
        if self.speaker and self.role not in ("speech", "pairs"):
            raise ValueError(f"speaker is for speech and pairs, not {self.role}. Remove it.")
        if self.speaker and self.group_pattern:
            raise ValueError("speaker names one speaker for all the files, and group_pattern finds several. Keep one.")
        return self

    @field_validator("group_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and re.compile(pattern).groups != 1:
                raise ValueError("needs exactly one pair of parentheses, around the group's id: '^([^_]+)_'.")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return pattern

    @property
    def _namespace(self) -> str:
        return self.name

    def _group(self, written: str) -> str:
        """An id that has a namespace of its own, such as vctk:p232, keeps it."""
        written = unicodedata.normalize("NFC", written)
        return written if ":" in written else f"{self._namespace}:{written}"

    def _captured(self, pattern: str, name: str) -> str:
        if not (match := re.search(pattern, name)) or not match[1]:
            raise UserError(
                f"Source {self.name}: group_pattern '{pattern}' captures nothing in {name}. "
                "It must match every file's path under the source's folder."
            )
        return match[1]

    def _pieces(self, stems: dict[str, str], listing: Listing) -> list[tuple[str, str]]:
        """Links the numbered pieces of each recording. `stems` has the groups that are only a file's name."""
        series, num_groups = defaultdict(list), len({file.group for file in listing.files})
        for group, stem in sorted(stems.items()):
            series[PIECE_NUMBER.sub("", stem.casefold())].append(group)
        for groups in series.values():
            # Collections number their separate recordings too, and to join those would leave little to split.
            if len(groups) > max(num_groups / 2, 1):
                first, second = (stems[group] for group in groups[:2])
                raise UserError(
                    f"Source {self.name}: {len(groups)} of its {num_groups} recordings have names like {first} and "
                    f"{second}. If they are pieces of one recording, which must stay in one split, give the source "
                    "a group_pattern that leaves the number out, such as '^(\\D+)'. If each is a recording of its own, "
                    f"give it group_pattern: '{self.keep_apart_pattern}'."
                )
        return [link for groups in series.values() for link in pairwise(groups)]
