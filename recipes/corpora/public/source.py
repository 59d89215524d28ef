"""What the public corpora share: choosing subsets, finding them under `path`, and explaining a wrong folder."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from ....common.errors import UserError
from ..base import Listing, Skip, SourceFile, StoredSource, Workspace
from ..cells import Value
from ..tree import AudioFile, find_landmarks, usable_audio
from .catalogue import Catalogue, Subset


@dataclass(frozen=True)
class Located:
    """A subset, where it was found. A companion that is absent is None."""

    name: str
    location: str
    companions: tuple[str | None, ...]
    walked: list[AudioFile] = field(default_factory=list)  # All that `audio` gave, to account for what is not used.

    def audio(self, listing: Listing, folder: str | None = None, name: str | None = None) -> Iterator[AudioFile]:
        """Of the subset's own folder, or of a companion. Paths start at its name, whatever `path` points at."""
        folder = folder or self.location
        inner = os.path.join(folder, os.path.basename(folder), "")
        for file in usable_audio(folder, listing.skipped, f"{name or os.path.basename(folder)}/"):
            # DNS5's read_speech/ holds a partial copy of itself.
            if file.location.startswith(inner) and os.path.isfile(f"{folder}/{file.location.removeprefix(inner)}"):
                listing.skipped.append(Skip(file.path, "duplicate"))
            else:
                self.walked.append(file)
                yield file


def groups_in(name: str, templates: Mapping[re.Pattern[str], str]) -> Iterator[str]:
    """The group of each pattern that a path or a stem matches, in order. Its captures fill the template's braces."""
    return (group.format(*match.groups()) for pattern, group in templates.items() if (match := pattern.search(name)))


def group_in(name: str, templates: Mapping[re.Pattern[str], str]) -> str | None:
    return next(groups_in(name, templates), None)


def add_file(
    listing: Listing,
    file: AudioFile,
    group: str | None,
    language: str | None = None,
    text: str | None = None,
    **columns: Value,
) -> None:
    """A file whose name tells no group could belong to a held-out one, so it is left out and counted."""
    if group is None:
        listing.skipped.append(Skip(file.path, "unexpected_name"))
    else:
        listing.files.append(SourceFile(file.location, file.path, group, language, text, columns=columns))


class PublicSource(StoredSource):
    """`path` defaults to the corpus's key, which is the folder that `noisemill download` makes."""

    catalogue: ClassVar[Catalogue]
    subsets: tuple[str, ...] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _check_subsets(self) -> Self:
        known = [name for name, subset in self.catalogue.subsets.items() if subset.role == self.role]
        if unknown := [name for name in self.subsets or () if name not in known]:
            raise ValueError(
                f"subsets: {self.corpus} has no {self.role} subset {unknown[0]}. Choose from {', '.join(known)}."
            )
        return self

    @property
    def chosen(self) -> dict[str, Subset]:
        return {
            name: subset
            for name, subset in self.catalogue.subsets.items()
            if subset.role == self.role and (name in self.subsets if self.subsets else subset.is_default)
        }

    def check(self) -> None:
        self._locate()

    def listing(self, workspace: Workspace) -> Listing:
        listing = Listing(reserved=self._reserved())
        for subset in self._locate():
            num_files, num_skipped = len(listing.files), len(listing.skipped)
            self._list(subset, listing)
            if len(listing.files) == num_files:
                others = [skip.path for skip in listing.skipped[num_skipped:] if skip.reason == "unexpected_name"]
                problem = f"holds names such as {others[0]}, which are not the corpus's" if others else "holds no audio"
                raise self._wrong_folder(f"{subset.location} {problem}")
            # Other microphones and channels, files of another role, and references that nothing pairs with.
            files, named = listing.files[num_files:], {skip.path for skip in listing.skipped[num_skipped:]}
            used = {file.location for file in files} | {file.pair.clean for file in files if file.pair}
            unused = (file.path for file in subset.walked if file.location not in used and file.path not in named)
            listing.skipped += (Skip(path, "not_selected") for path in unused)
        return listing

    @abstractmethod
    def _list(self, subset: Located, listing: Listing) -> None:
        """Adds one subset's files."""

    def _reserved(self) -> set[str]:
        return set()

    def _landmarks(self) -> Mapping[str, str]:
        return {name: subset.landmark for name, subset in self.catalogue.subsets.items()}

    def _locate(self) -> list[Located]:
        """Named subsets must all be there. Of the default ones, any will do."""
        if not os.path.isdir(self.path):
            raise self._wrong_folder(f"{self.path} is not a folder")
        chosen, landmarks = self.chosen, self._landmarks()
        for archive in (archive for subset in chosen.values() for archive in subset.archives):
            if (marker := archive.pending_marker(Path(self.path))).exists():
                raise UserError(
                    f"Source {self.name}: the download of {archive.name} is unfinished. Run `noisemill download` "
                    f"again or, to go without that archive, delete {marker}."
                )
        patterns = {*landmarks.values(), *self.catalogue.patterns}
        paths = find_landmarks(self.path, patterns, self.catalogue.ignored_folders)
        located = []
        for name, subset in chosen.items():
            if locations := paths[landmarks[name]]:
                companions = tuple(
                    self._only(paths[pattern]) if paths[pattern] else None for pattern in subset.companions
                )
                located.append(Located(name, self._only(locations), companions))
            elif self.subsets:
                raise self._wrong_folder(f"{self.path} does not hold the subset {name}")
        if not located:
            raise self._wrong_folder(f"{self.path} does not hold the corpus's {self.role} files")
        return located

    def _only(self, locations: list[str]) -> str:
        if len(locations) > 1:
            raise UserError(
                f"Source {self.name}: {self.path} holds both {locations[0]} and {locations[1]}. "
                "Set its `path` to a folder that holds just the one to use."
            )
        return locations[0]

    def _wrong_folder(self, problem: str) -> UserError:
        layout = "".join(f"\n    {line}" for line in self.catalogue.layout)
        wanted = f"{self.corpus}:{','.join(self.subsets or self.chosen)}"
        return UserError(
            f"Source {self.name}: {problem}. {self.catalogue.title} looks like this, at any depth under `path`:"
            f"{layout}\n  Correct the source's `path` or the recipe's `root`, "
            f"or run `noisemill download {wanted} --to ROOT`."
        )
