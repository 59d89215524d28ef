"""Finds a public corpus in the archives that lie in its folder, and reads only those that may hold what is lacking."""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from ....common.streams.archives import TAR, ZIP
from ....common.streams.locations import PIECE, is_archive, refuse_piece
from ....common.streams.tree import Tree
from ..tree import find_landmarks, walk
from .catalogue import Catalogue, Subset

Landmarks = dict[str, list[str]]  # The locations that each pattern matches.


def archives_in(folder: str, tree: Tree) -> list[str]:
    """With pieces of archives. Those in an archive cannot be opened."""
    if (blob := tree.blobs([folder])[folder]).member or (is_archive(folder) and tree.is_file(blob.container)):
        return []
    entries = (entry for entry in tree.entries(folder) if not entry.name.startswith("."))
    named = (entry.path for entry in entries if is_archive(entry.name) or PIECE.search(entry.name))
    return [path for path in named if tree.is_file(path)]


def find_subsets(
    folder: str,
    catalogue: Catalogue,
    wanted: Mapping[str, Subset],
    patterns: Collection[str],
    tree: Tree,
    needs_all: bool,
    published: Collection[str],
) -> Landmarks:
    """`wanted` is by landmark. `published` has the names of every corpus's archives."""
    unpacked = find_landmarks(folder, patterns, catalogue.ignored_folders, tree)
    if not (archives := archives_in(folder, tree)):
        return unpacked
    # A folder of downloads may be named like the subset, as DNS5's noise_fullband is.
    if [folder] in unpacked.values() and all(
        file.skip_reason or PIECE.search(file.path) for file in walk(folder, tree=tree)
    ):
        unpacked = {pattern: [] for pattern in patterns}
    landmarks = {pattern: list(locations) for pattern, locations in unpacked.items()}

    def search(chosen: list[str]) -> None:
        for piece in chosen:
            if PIECE.search(piece) and not any(piece.startswith(whole) for whole in chosen if is_archive(whole)):
                refuse_piece(piece)
        tree.list_archives(whole := list(filter(is_archive, chosen)))
        for archive in whole:
            for pattern, locations in find_landmarks(archive, patterns, catalogue.ignored_folders, tree).items():
                landmarks[pattern] += () if unpacked[pattern] else locations

    # Its name shows what some archive holds, as clean_testset_wav.zip does.
    archives = [path for path in archives if not _is_named(path, (name for name in patterns if unpacked[name]))]
    known = [path for path in archives if any(_may_add(path, *pair, unpacked) for pair in wanted.items())]
    search(known)
    lacks_some = not all(landmarks[landmark] for landmark in wanted)
    if lacks_some and (needs_all or not any(unpacked[landmark] for landmark in wanted)):
        others = (path for path in archives if path not in known and not _is_named(path, patterns))
        search([path for path in others if not os.path.basename(path).startswith(tuple(published))])
    return landmarks


def _may_add(archive: str, landmark: str, subset: Subset, unpacked: Landmarks) -> bool:
    lacking = [pattern for pattern in (landmark, *subset.companions) if not unpacked[pattern]]
    is_published = os.path.basename(archive).startswith(tuple(known.name for known in subset.archives))
    return bool(lacking) and (is_published or _is_named(archive, lacking))


def _is_named(archive: str, patterns: Iterable[str]) -> bool:
    stem = ZIP.sub("", TAR.sub("", os.path.basename(archive)))
    return any(re.fullmatch(pattern, stem) for pattern in patterns)
