"""Walks folders of up to millions of files, in an order that does not depend on the file system."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .base import Skip

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64", ".sph"}
)
# Audio that libsndfile cannot decode. It is reported, so that it is not lost in silence.
UNSUPPORTED_SUFFIXES = frozenset({".m4a", ".m4b", ".mp4", ".aac", ".wma", ".webm", ".amr", ".ape", ".wv", ".mka"})
# DNS5 unpacks to mnt/dnsv5/clean/read_speech, often under two more folders.
SEARCH_DEPTH = 7


class AudioFile(NamedTuple):
    location: str
    path: str  # Under the folder that was walked, after the prefix.
    stem: str
    transcript: str | None = None  # The `.txt` beside it.
    skip_reason: str | None = None


def walk(folder: str, prefix: str = "", ancestors: frozenset[str] = frozenset()) -> Iterator[AudioFile]:
    """Audio files at any depth, through links, and the hidden folders that were not entered."""
    if (real := os.path.realpath(folder)) in ancestors:  # A link back up the tree.
        return
    entries = [(entry, *os.path.splitext(entry.name)) for entry in _entries(folder)]
    transcripts = {stem: entry.path for entry, stem, suffix in entries if suffix.lower() == ".txt"}
    for entry, stem, suffix in entries:
        path, suffix = prefix + printable(entry.name), suffix.lower()
        if not _is_folder(entry):
            if suffix in AUDIO_SUFFIXES or suffix in UNSUPPORTED_SUFFIXES:
                unsupported = "unsupported_format" if suffix in UNSUPPORTED_SUFFIXES else None
                reason = "sidecar" if stem.startswith("._") else unsupported
                yield AudioFile(entry.path, path, printable(stem), transcripts.get(stem), reason)
        elif entry.name.startswith("."):
            yield AudioFile(entry.path, path, stem, skip_reason="hidden_folder")
        else:
            yield from walk(entry.path, f"{path}/", ancestors | {real})


def usable_audio(folder: str, skipped: list[Skip], prefix: str = "") -> Iterator[AudioFile]:
    """The files of `walk` that are worth decoding. The others are added to `skipped`."""
    for file in walk(folder, prefix):
        if file.skip_reason:
            skipped.append(Skip(file.path, file.skip_reason))
        else:
            yield file


def find_landmarks(root: str, patterns: Collection[str], ignored: str | None = None) -> dict[str, list[str]]:
    """For each regular expression, the folders or files at or under `root` whose path ends in it.

    Folders that match are not searched further, nor are those whose name matches `ignored`.
    """
    found: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    endings = {pattern: re.compile(f"/(?:{pattern})$") for pattern in patterns}
    seen: set[str] = set()

    def visit(path: str, depth: int) -> None:
        if (real := os.path.realpath(path)) in seen:
            return
        matching = [pattern for pattern, ending in endings.items() if ending.search(path)]
        # Unzipping by hand often gives x/x/, and then the inner folder is the one.
        inner = os.path.join(path, os.path.basename(path))
        if matching and not os.path.isdir(inner):
            seen.add(real)
            for pattern in matching:
                found[pattern].append(path)
        elif depth < SEARCH_DEPTH and os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
            for entry in _entries(path):
                is_junk = entry.name.startswith((".", "__MACOSX")) or (ignored and re.fullmatch(ignored, entry.name))
                if not is_junk and (_is_folder(entry) or entry.name.endswith((".txt", ".csv", ".tsv"))):
                    is_loop = entry.is_symlink() and Path(real).is_relative_to(os.path.realpath(entry.path))
                    if not is_loop:
                        visit(entry.path, depth + 1)

    visit(root, 0)
    return found


def printable(path: str) -> str:
    """A file name that is not UTF-8, with its stray bytes escaped so that JSON and Parquet can hold it."""
    return path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")


def read_text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def one_line(text: str) -> str | None:
    return " ".join(text.split()) or None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # DirEntry.is_dir raises on a link to itself.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
