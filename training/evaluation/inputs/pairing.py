"""Finds each clip's file in a folder, and refuses a folder that has too few or too many."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from ....common.errors import UserError
from ....common.files import Location, address_of
from ....recipes.corpora.tree import AudioFile, walk
from ...enhancer.input_folders import location_of

MOST_NAMED = 5


def list_audio(folder: Location) -> dict[str, AudioFile]:
    """By relative path, without the suffix."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    files = [file for file in walk(address_of(folder.absolute())) if file.skip_reason in (None, "broken_link")]
    if not files:
        raise UserError(f"{folder} holds no audio file.")
    if broken := [file.location for file in files if file.skip_reason]:
        raise UserError(f"{broken[0]} is a link to nothing. Mount its disk, or remove it.")
    # macOS writes accents as separate characters.
    return _unique((unicodedata.normalize("NFC", os.path.splitext(file.path)[0]), file) for file in files)


def pair_by_name(listed: Location, folder: Location) -> dict[str, Location]:
    """The file of `folder` for each name in `listed`."""
    wanted, present = list_audio(listed), list_audio(folder)
    if wanted.keys() != present.keys():
        # The DNS Challenge's pairs share only this part of their names.
        ours, theirs = ({_file_id(name): name for name in names} for names in (wanted, present))
        if ours.keys() == theirs.keys() and len(ours) == len(wanted) == len(present):
            present = {name: present[theirs[file_id]] for file_id, name in ours.items()}
    _require_same(wanted, present, folder, str(listed), "Files are paired by relative path, whatever their suffix.")
    return {name: location_of(file, folder) for name, file in present.items()}


def pair_by_key(keys: Sequence[str], known: Collection[str], folder: Location) -> list[Location]:
    """Files of `known` samples that are not being scored are left alone."""
    wanted = set(keys)
    named = ((file.stem.partition(".")[0], file) for file in list_audio(folder).values())
    present = _unique((key, file) for key, file in named if key in wanted or key not in known)
    _require_same(wanted, present, folder, "the dataset", "Name each file by its sample's key, as KEY.wav.")
    return [location_of(present[key], folder) for key in keys]


def _unique(named: Iterable[tuple[str, AudioFile]]) -> dict[str, AudioFile]:
    files: dict[str, AudioFile] = {}
    for name, file in named:
        if (other := files.setdefault(name, file)) != file:
            raise UserError(f"{other.location} and {file.location} are both the file for {name}. Remove one.")
    return files


def _file_id(name: str) -> str:
    return re.sub(r"[^/]*(fileid_\d+)[^/]*$", r"\1", name)


def _require_same(wanted: Collection[str], present: Collection[str], folder: Location, source: str, rule: str) -> None:
    problems = []
    if absent := set(wanted) - set(present):
        problems.append(f"lacks {len(absent):,} file(s) of {source} ({name_some(absent)})")
    if extra := set(present) - set(wanted):
        problems.append(f"has {len(extra):,} file(s) that {source} lacks ({name_some(extra)})")
    if problems:
        raise UserError(f"{folder} {' and '.join(problems)}. {rule}")


def name_some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:MOST_NAMED] + ["..."] * (len(names) > MOST_NAMED))
