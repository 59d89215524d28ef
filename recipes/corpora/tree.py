"""Walks folders of up to millions of files, in an order that does not depend on the file system."""

import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ...common.errors import UserError
from ...common.streams.locations import is_loose
from ...common.streams.tree import AnyEntry, Tree
from .base import Skip
from .file_kinds import has_audio_suffix, is_companion

# DNS5 unpacks to mnt/dnsv5/clean/read_speech, often under two more folders.
SEARCH_DEPTH = 7
MOST_FOLDER_DEPTH = 100
# Folders that link to each other multiply the paths to each: twelve make a billion.
MOST_PATHS_TO_A_FOLDER = 32
# The reasons of `walk` that hide no audio. Its other one, `broken_link`, may.
HARMLESS = frozenset({"sidecar", "hidden_folder", "not_audio", "circular_link"})


class AudioFile(NamedTuple):
    location: str
    path: str  # Under the folder that was walked, after the prefix.
    stem: str
    transcript: str | None = None  # The `.txt` beside it.
    skip_reason: str | None = None


def walk(root: str, prefix: str = "", tree: Tree | None = None) -> Iterator[AudioFile]:
    """Every file at any depth, through links, and every folder that was not entered.

    Those with no `skip_reason` may be audio, whatever their suffix. `root` may be a URL or an archive.
    """
    if _is_broken_link(root):
        raise UserError(f"{root} is a link to {os.readlink(root)}, which is not there. Mount it, or remove the link.")
    visits: Counter[str] = Counter()
    tree, root = tree or Tree(), root if is_loose(root) else root.rstrip("/")

    def visit(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[AudioFile]:
        visits[real := ancestors[-1]] += 1
        if visits[real] > MOST_PATHS_TO_A_FOLDER:
            raise UserError(
                f"Links under {root} lead to {real} by more than {MOST_PATHS_TO_A_FOLDER} paths, which is the limit. "
                f"One is {folder}. Remove the links between its folders."
            )
        if len(ancestors) > MOST_FOLDER_DEPTH:
            raise UserError(f"{root} has folders more than {MOST_FOLDER_DEPTH} deep, which is the limit. Flatten them.")
        entries = [(entry, *os.path.splitext(entry.name)) for entry in tree.entries(folder)]
        texts = {stem: entry.path for entry, stem, suffix in entries if suffix.lower() == ".txt" and _is_file(entry)}
        recordings = {name for entry, stem, _ in entries if has_audio_suffix(entry.name) for name in (stem, entry.name)}
        for entry, stem, _ in entries:
            path = prefix + printable(entry.name)
            if not _is_folder(entry):
                yield AudioFile(entry.path, path, printable(stem), texts.get(stem), _reason(entry, stem in recordings))
            elif entry.name.startswith("."):
                yield AudioFile(entry.path, path, stem, skip_reason="hidden_folder")
            elif (inner := _real(entry.path)) in ancestors:
                yield AudioFile(entry.path, path, stem, skip_reason="circular_link")
            else:
                yield from visit(entry.path, f"{path}/", (*ancestors, inner))

    return visit(root, prefix, (_real(root),))


def _reason(entry: AnyEntry, is_named_after_audio: bool) -> str | None:
    if entry.name.startswith("._"):
        return "sidecar"
    if not _is_file(entry):  # Reading a pipe would never end.
        return "broken_link" if not isinstance(entry, os.DirEntry) or _is_broken_link(entry.path) else "not_audio"
    # Tools of every kind leave a.f0 or a.wav.peaks beside a.wav.
    is_derived = is_named_after_audio and not has_audio_suffix(entry.name)
    return "not_audio" if is_derived or is_companion(entry.name) else None


def usable_audio(folder: str, skipped: list[Skip], prefix: str, tree: Tree) -> Iterator[AudioFile]:
    """The files of `walk` that are worth decoding. The others are added to `skipped`."""
    for file in walk(folder, prefix, tree):
        if file.skip_reason:
            skipped.append(Skip(file.path, file.skip_reason))
        else:
            yield file


def find_landmarks(
    root: str, patterns: Collection[str], ignored: str | None = None, tree: Tree | None = None
) -> dict[str, list[str]]:
    """For each regular expression, the folders or files at or under `root` whose path ends in it.

    Folders that match are not searched further, nor are those whose name matches `ignored`.
    """
    paths: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    endings = {pattern: re.compile(f"/(?:{pattern})$") for pattern in patterns}
    matched: set[str] = set()
    tree = tree or Tree()
    searched_depths: dict[tuple[str, str], int] = {}

    def visit(path: str, depth: int) -> None:
        if (real := _real(path)) in matched:
            return
        matching = [pattern for pattern, ending in endings.items() if ending.search(path)]
        if matching and not _is_wrapper(path, tree):
            matched.add(real)
            for pattern in matching:
                paths[pattern].append(path)
            return
        # Once by each name, which a pattern may include, however many links lead there.
        key = real, os.path.basename(path)
        if (
            depth < searched_depths.get(key, SEARCH_DEPTH)
            and tree.is_folder(path)
            and (os.access(path, os.R_OK | os.X_OK) or not is_loose(path))
        ):
            searched_depths[key] = depth
            for entry in tree.entries(path):
                is_junk = _is_junk(entry) or (ignored and re.fullmatch(ignored, entry.name))
                # A broken link is found too, so that a subset on a disk that is not mounted does not just vanish.
                if not is_junk and (entry.name.endswith((".txt", ".csv", ".tsv")) or not _is_file(entry)):
                    is_loop = entry.is_symlink() and Path(real).is_relative_to(os.path.realpath(entry.path))
                    if not is_loop:
                        visit(entry.path, depth + 1)

    visit(root, 0)
    return paths


def _is_wrapper(path: str, tree: Tree) -> bool:
    """Unzipping by hand often gives x/x/. But DNS5's read_speech/ holds its files and a partial copy of itself."""
    name = os.path.basename(path)
    if not tree.is_folder(os.path.join(path, name)):
        return False
    others = (entry for entry in tree.entries(path) if entry.name != name and not _is_junk(entry))
    return all(
        all(file.skip_reason for file in walk(entry.path, tree=tree)) if _is_folder(entry) else is_companion(entry.name)
        for entry in others
    )


def printable(path: str) -> str:
    """A file name that is not UTF-8, with its stray bytes escaped so that JSON and Parquet can hold it."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def read_text(path: str, tree: Tree | None = None) -> str:
    try:
        with (tree or Tree()).open(path) as file:
            text = io.StringIO(file.read().decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{path} holds NUL characters, as UTF-16 does. Save it as UTF-8, without them.")
    return text


def one_line(text: str) -> str | None:
    return " ".join(text.split()) or None


def _real(path: str) -> str:
    return os.path.realpath(path) if is_loose(path) else path


def _is_folder(entry: AnyEntry) -> bool:
    # DirEntry.is_dir raises on a link to itself.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _is_file(entry: AnyEntry) -> bool:
    return os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file()


def _is_broken_link(path: str) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def _is_junk(entry: AnyEntry) -> bool:
    return entry.name.startswith((".", "__MACOSX"))
