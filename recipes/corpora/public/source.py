"""What the public corpora share: choosing subsets, finding them under `path`, and explaining a wrong folder."""

import heapq
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from ....common.errors import UserError
from ....common.streams.locations import is_loose, refuse_piece
from ....common.streams.tree import Tree
from ..base import Listing, Skip, SourceFile, StoredSource, Workspace
from ..cells import Value
from ..tree import AudioFile, usable_audio, walk
from .catalogue import Catalogue, Subset
from .packed import archives_in, find_subsets


@dataclass(frozen=True)
class Located:
    """A subset, where it was found. A companion that is absent is None."""

    name: str
    folders: list[str]  # Several where archives share the folder out among them. The subset of a table is that file.
    companions: tuple[str | None, ...]
    tree: Tree
    walked: list[AudioFile] = field(default_factory=list)  # All that `audio` gave, to account for what is not used.

    @property
    def location(self) -> str:
        return self.folders[0]

    def audio(self, listing: Listing, folder: str | None = None, name: str | None = None) -> Iterator[AudioFile]:
        """Of the subset's own folder, or of a companion. Paths start at its name, whatever `path` points at."""
        folders = [folder] if folder else self.folders
        inner = f"{os.path.basename(folders[0])}/"
        prefix = f"{name}/" if name else inner
        parts = (usable_audio(part, listing.skipped, prefix, self.tree) for part in folders)
        for file in heapq.merge(*parts, key=lambda file: file.path.split("/")):
            # DNS5's read_speech/ holds a partial copy of itself.
            original = file.path.removeprefix(prefix + inner)
            if original != file.path and any(self.tree.is_file(f"{part}/{original}") for part in folders):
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
    path: str = Field(
        description="A folder or URL that has the corpus within seven levels, or its archives as they were published."
    )
    subsets: tuple[str, ...] | None = Field(
        default=None,
        min_length=1,
        description="The subsets to read, which must all be there. null reads those of the default ones that are "
        "there.",
    )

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
        if not is_loose(self.path):
            super().check()
        elif not os.path.isdir(self.path) or not archives_in(self.path, Tree()):
            self._locate(Tree())

    def listing(self, workspace: Workspace) -> Listing:
        listing = Listing(reserved=self._reserved())
        for subset in self._locate(workspace.tree):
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

    def _locate(self, tree: Tree) -> list[Located]:
        """Named subsets must all be there. Of the default ones, any will do."""
        if not tree.is_folder(self.path):
            refuse_piece(self.path)
            raise self._wrong_folder(f"{self.path} is not a folder")
        chosen, landmarks = self.chosen, self._landmarks()
        for archive in (archive for subset in chosen.values() for archive in subset.archives):
            if tree.is_file(marker := os.path.join(self.path, archive.pending_marker(Path()))):
                raise UserError(
                    f"Source {self.name}: the download of {archive.name} is unfinished. Run `noisemill download` "
                    f"again or, to go without that archive, delete {marker}."
                )
        patterns = {*landmarks.values(), *self.catalogue.patterns}
        wanted = {landmarks[name]: subset for name, subset in chosen.items()}
        paths = find_subsets(self.path, self.catalogue, wanted, patterns, tree, bool(self.subsets), _published())
        located = []
        for name, subset in chosen.items():
            if locations := paths[landmarks[name]]:
                companions = tuple(
                    self._only(paths[pattern], tree) if paths[pattern] else None for pattern in subset.companions
                )
                folders = locations if _are_one_folder(locations, tree) else [self._only(locations, tree)]
                located.append(Located(name, folders, companions, tree))
            elif self.subsets:
                raise self._wrong_folder(f"{self.path} does not hold the subset {name}")
        if not located:
            raise self._wrong_folder(f"{self.path} does not hold the corpus's {self.role} files")
        return located

    def _only(self, locations: list[str], tree: Tree) -> str:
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


def _are_one_folder(locations: list[str], tree: Tree) -> bool:
    """Whether archives would unpack to one folder, with no file twice, as the nine of DNS5's noise do."""
    members = {blob.member for blob in tree.blobs(locations).values()}
    if len(locations) == 1 or len(members) > 1 or not all(members) or not all(map(tree.is_folder, locations)):
        return False
    paths = [file.path for folder in locations for file in walk(folder, tree=tree) if not file.skip_reason]
    return len(set(paths)) == len(paths)


def _published() -> set[str]:
    """The names of all the corpora's archives, since one folder may hold the downloads of several."""
    catalogues = (corpus.catalogue for corpus in PublicSource.__subclasses__())
    return {archive.name for known in catalogues for subset in known.subsets.values() for archive in subset.archives}
