"""Finds each clip's file in a folder, and refuses a folder that has too few or too many."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

from ....common.errors import UserError
from ....common.files import Location, address_of
from ....recipes.corpora.tree import AudioFile, walk
from ...enhancer.input_folders import location_of

MOST_NAMED = 5
# Only these words may come off a reference's name. Any other start or end may be what tells it apart.
REFERENCE_WORD = r"(?i)(?<![^/])(clean|target|reference|ref)[-_. ]|[-_. ](clean|target|reference|ref)$"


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
    if not present.keys() <= wanted.keys():
        plain = {re.sub(REFERENCE_WORD, "", name): name for name in wanted}
        for known in ({name: name for name in wanted}, plain):
            if len(known) == len(wanted) and (names := _without_affix(present, known)):
                present = {known[names[name]]: file for name, file in present.items()}
                break
    rule = "Files are paired by relative path, whatever their format. All of a folder's names may share one affix."
    _require_same(wanted, present, folder, str(listed), rule)
    return {name: location_of(file, folder) for name, file in present.items()}


def pair_by_key(keys: Sequence[str], known: Collection[str], folder: Location) -> list[Location]:
    """Files of `known` samples that are not being scored are left alone."""
    wanted = set(keys)
    files = list_audio(folder).values()
    named = [(file.stem.partition(".")[0], file) for file in files]
    if not any(key in known for key, _ in named) and (names := _without_affix([file.stem for file in files], known)):
        named = [(names[file.stem], file) for file in files]
    present = _unique((key, file) for key, file in named if key in wanted or key not in known)
    _require_same(wanted, present, folder, "the dataset", "Name each file by its sample's key, as KEY.wav.")
    return [location_of(present[key], folder) for key in keys]


def _without_affix(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """The known name in each, if just one choice of a prefix and a suffix, such as `_enhanced`, gives them all."""

    def strip(name: str, prefix: str, suffix: str) -> str | None:
        folder, slash, stem = name.rpartition("/")
        # An affix never splits a number: 12 is not 2 with a prefix.
        edge = r"(?!(?<=\d)\d)"
        match = re.fullmatch(f"(?s){re.escape(prefix)}{edge}(.+){edge}{re.escape(suffix)}", stem)
        return folder + slash + match[1] if match else None

    folder, slash, stem = min(names).rpartition("/")
    spans = combinations(range(len(stem) + 1), 2)
    affixes = [(stem[:start], stem[stop:]) for start, stop in spans if folder + slash + stem[start:stop] in known]
    choices = ({name: strip(name, *affix) or "" for name in names} for affix in affixes)
    fitting = [choice for choice in choices if all(name in known for name in choice.values())]
    return fitting[0] if len(fitting) == 1 else {}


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
        problems.append(f"lacks {len(absent):,} of the files of {source} ({name_some(absent)})")
    if extra := set(present) - set(wanted):
        problems.append(f"has {len(extra):,} that {source} lacks ({name_some(extra)})")
    if problems:
        raise UserError(f"{folder} {' and '.join(problems)}. {rule}")


def name_some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:MOST_NAMED] + ["..."] * (len(names) > MOST_NAMED))
