"""Local folders, URLs and archives as one tree of locations, as the driver sees them during one command."""

import errno
import glob
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import IO, Literal, NamedTuple

from ..errors import UserError
from ..mapping import Mapper, map_here
from ..seeding import digest
from .archives import TAR, ZIP
from .contents import MOST_TEXT_BYTES, MOST_TEXT_BYTES_IN_ALL, read_contents
from .locations import WILDCARD, containers, expand_braces, is_archive, is_loose, is_pattern
from .objects import REQUEST_BYTES, Blob, exists, fetch, find, in_threads, is_url, look_up, open_container


class TreeEntry(NamedTuple):
    """Answers as `os.DirEntry` does, for what is remote or in an archive. A link there is not followed."""

    name: str
    path: str
    kind: Literal["file", "folder", "link"]

    def is_dir(self) -> bool:
        return self.kind == "folder"

    def is_file(self) -> bool:
        return self.kind == "file"

    def is_symlink(self) -> bool:
        return False


AnyEntry = TreeEntry | os.DirEntry[str]


class Tree:
    """It lists each remote folder and each archive once, when it is first asked about, and remembers the answer.

    An archive is a file among its folder's entries, and a folder to a path that names it.
    """

    def __init__(self, map_items: Mapper = map_here) -> None:
        self._map = map_items
        self._objects: dict[str, Blob | None] = {}  # Remote objects and local archives. None if it is not there.
        self._found: set[str] = set()  # The remote folders that are listed.
        self._members: dict[str, dict[str, int | None]] = {}  # The sizes in each archive that is listed.
        self._entries: dict[str, set[TreeEntry]] = defaultdict(set)
        self._texts: dict[str, bytes] = {}
        self._asked: set[str] = set()

    def entries(self, folder: str) -> Sequence[AnyEntry]:
        """In the order of their names."""
        self._asked.add(folder)
        if is_loose(folder):
            with os.scandir(folder) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        if not self.is_folder(folder):
            raise _not_found(folder)
        return sorted(self._entries[folder])

    def is_folder(self, location: str) -> bool:
        self._asked.add(location)
        return os.path.isdir(location) if is_loose(location) else self._has_entries(location)

    def is_file(self, location: str) -> bool:
        return self.size(location) is not None

    def size(self, location: str) -> int | None:
        """In bytes, or None if it is no file."""
        self._asked.add(location)
        container, member = self._split(location)
        if member and is_archive(container):
            self._list_archives([container])
            return self._members[container].get(member)
        if not is_url(location):
            return os.path.getsize(location) if os.path.isfile(location) else None
        return blob.size if (blob := self._object(location)) else None

    def reaches(self, location: str) -> bool:
        """Whether it is there, or the archive that it leads into. Nothing is listed or read."""
        self._asked.add(location)
        if self._split(location)[0]:
            return True
        return bool(self._object(location)) if is_url(location) else os.path.exists(location)

    def may_be_there(self, location: str) -> bool:
        """As `reaches`, for what may also be a remote folder."""
        return self.reaches(location) or (is_url(location) and exists(location))

    def is_gone(self, path: str) -> bool:
        """Whether nothing at all is at a source's path."""
        return not (any(self._matching(path).values()) if is_pattern(path) else self.may_be_there(path))

    def matches(self, pattern: str) -> list[str]:
        """The files that a path, a glob or a brace range names, in order. Each name in the braces must match one."""
        self._asked.add(pattern)
        if not is_pattern(pattern):
            return [pattern] if self.is_file(pattern) else []
        matching = self._matching(pattern)
        if absent := [name for name, files in matching.items() if not files]:
            raise UserError(
                f"No file matches {absent[0]}"
                + f", one of {len(absent)} such names among the {len(matching)} of {pattern}" * (len(matching) > 1)
                + ". Correct the path, or restore the files."
            )
        return sorted({file for files in matching.values() for file in files})

    def list_archives(self, archives: Sequence[str]) -> None:
        """Lists several at a time, ahead of the questions about them."""
        self._asked.update(archives)
        self._list_archives(archives)

    def fetch_ahead(self, locations: Iterable[str]) -> None:
        """Fetches small files many at a time, for `open`. Those that are not there are passed over."""
        remote, zipped = [], defaultdict(set)
        for location, blob in self.blobs(name for name in locations if not is_loose(name)).items():
            if location in self._texts:
                continue
            if blob.member and ZIP.search(blob.container):
                zipped[blob.container].add(blob.member)
            elif not blob.member and blob.size is not None and blob.size <= REQUEST_BYTES:
                remote.append(blob)
        self._texts.update(zip((blob.container for blob in remote), in_threads(fetch, remote), strict=True))
        for archive, members in zipped.items():
            self._keep(archive, read_contents(self._blob(archive), members).texts)

    def open(self, location: str, is_read_whole: bool = True) -> AbstractContextManager[IO[bytes]]:
        """A transcript, a table or a manifest. Audio is for `batches`."""
        self._asked.add(location)
        if is_loose(location):
            return open(location, "rb")
        if (size := self.size(location)) is None:
            raise _not_found(location)
        if (blob := self._blob(location)).member or is_read_whole:
            if location not in self._texts:
                self.fetch_ahead([location])
            if location in self._texts:
                return nullcontext(io.BytesIO(self._texts[location]))
        if blob.member:
            raise UserError(
                f"{location} ({size:,} bytes) cannot be read inside its archive. Only text files can, of up to "
                f"{MOST_TEXT_BYTES:,} bytes each and {MOST_TEXT_BYTES_IN_ALL:,} in all. Unpack it."
            )
        return open_container(blob, is_read_whole)

    def blobs(self, locations: Iterable[str]) -> dict[str, Blob]:
        """Where each one's bytes are. No archive is read, so a member may yet prove to be missing."""
        self._asked.update(locations := list(locations))
        urls = list(filter(is_url, locations))
        self._look_up(container for url in urls for container in containers(url))
        self._look_up(url for url in urls if not self._split(url)[0])
        return {location: self._blob(location) for location in locations}

    def version_at(self, path: str) -> str:
        """Changes whenever an object at or under `path` does. Empty if `path` is local, or a version is unknown."""
        blobs = [self._blob(name) for name in self._scope(path)] if is_url(path) else []
        self._asked.clear()
        versions = sorted({(blob.container, blob.version) for blob in blobs})
        return digest(versions) if versions and all(version for _, version in versions) else ""

    def stayed_within(self, path: str) -> bool:
        """Whether `version_at(path)` covers all that has been asked since `version_at` was last called."""
        if not is_url(path):
            return False
        asked = self._asked.copy()
        covered = {path, *self._scope(path)}
        self._asked = asked
        outside = (location for location in asked if not location.startswith(f"{path}/"))
        return not any(covered.isdisjoint((location, *containers(location))) for location in outside)

    def _scope(self, path: str) -> list[str]:
        """The locations whose versions stand for `path`."""
        if container := self._split(_fixed_folder(path.partition("{")[0] + "*") if is_pattern(path) else path)[0]:
            return [container]
        if is_pattern(path):
            # With the names that match nothing, whose version is then unknown.
            return [file for name, files in self._matching(path).items() for file in files or [name]]
        # An empty object may only mark a folder of its name.
        if (blob := self._object(path)) and blob.size:
            return [path]
        self._find(path)
        return list(self._files_under(path))

    def _matching(self, pattern: str) -> dict[str, list[str]]:
        names = expand_braces(pattern)
        self._look_up(name for name in names if is_url(name) and not WILDCARD.search(name))
        return {name: self._glob(name) for name in names}

    def _glob(self, pattern: str) -> list[str]:
        from fsspec.utils import glob_translate

        if not WILDCARD.search(pattern):
            return [pattern] if self.is_file(pattern) else []
        folder = _fixed_folder(pattern)
        rest = pattern[len(folder) + 1 :]
        if is_loose(folder):  # A broken link matches, so that reading it is an error.
            paths = (f"{folder}/{name}" for name in glob.glob(rest, root_dir=folder or "/", recursive=True))
            return [path for path in paths if not os.path.isdir(path)]
        wanted = re.compile(glob_translate(rest))
        names = (file[len(folder) + 1 :] for file in self._files_under(folder)) if self._has_entries(folder) else ()
        return [f"{folder}/{name}" for name in names if wanted.match(name) and "/." not in f"/{name}"]

    def _has_entries(self, folder: str) -> bool:
        if not (container := self._split(folder)[0]):
            self._find(folder)
        elif is_archive(container):
            self._list_archives([container])
        return folder in self._entries

    def _files_under(self, folder: str) -> Iterator[str]:
        folders = [folder]
        while folders:
            entries = self._entries.get(folders.pop(), ())
            folders += (entry.path for entry in entries if entry.is_dir())
            yield from (entry.path for entry in entries if not entry.is_dir())

    def _blob(self, location: str) -> Blob:
        container, member = self._split(location)
        if not container and not is_url(location):
            return Blob(location)
        return blob._replace(member=member) if (blob := self._object(container or location)) else Blob(location)

    def _split(self, location: str) -> tuple[str, str]:
        """The archive or the Parquet file that it is or leads into, and the name there. Both are empty for others."""
        container = next(filter(self._object, containers(location)), "")
        return container, location[len(container) + 1 :] if container else ""

    def _object(self, location: str) -> Blob | None:
        if not is_url(location) and location not in self._objects:
            self._objects[location] = Blob(location) if os.path.isfile(location) else None
        if location not in self._objects:
            self._look_up([location])
        return self._objects.get(location)

    def _look_up(self, urls: Iterable[str]) -> None:
        def described(url: str) -> Blob | None:
            with suppress(FileNotFoundError):
                return look_up(url)
            return None

        unknown = [url for url in dict.fromkeys(urls) if url not in self._objects and not self._is_listed(url)]
        self._objects.update(zip(unknown, in_threads(described, unknown), strict=True))

    def _is_listed(self, url: str) -> bool:
        return any(url.startswith(f"{folder}/") for folder in self._found)

    def _find(self, folder: str) -> None:
        if folder not in self._found and not self._is_listed(folder):
            for blob in find(folder):
                self._objects[blob.container] = self._objects.get(blob.container) or blob
                self._add(folder, blob.container, "file")
            for inner in self._found:
                if inner.startswith(f"{folder}/") and inner in self._entries:
                    self._add(folder, inner, "folder")
            self._found.add(folder)

    def _list_archives(self, archives: Iterable[str]) -> None:
        blobs = [self._blob(archive) for archive in dict.fromkeys(archives) if archive not in self._members]
        if not blobs:
            return
        tars, zips = ([blob for blob in blobs if kind.search(blob.container)] for kind in (TAR, ZIP))
        map_tars = self._map if len(tars) > 1 else map_here
        listed = [*map_tars(read_contents, tars, "Listing archives"), *in_threads(read_contents, zips)]
        for (archive, *_), (sizes, texts) in zip([*tars, *zips], listed, strict=True):
            self._members[archive], self._entries[archive] = sizes, set()
            self._keep(archive, texts)
            for name, size in sizes.items():
                self._add(archive, f"{archive}/{name}", "link" if size is None else "file")

    def _keep(self, archive: str, texts: dict[str, bytes]) -> None:
        self._texts.update((f"{archive}/{name}", text) for name, text in texts.items())

    def _add(self, root: str, location: str, kind: Literal["file", "folder", "link"]) -> None:
        """With the folders between it and `root`."""
        while location != root:
            folder, _, name = location.rpartition("/")
            if (entry := TreeEntry(name, location, kind)) in self._entries[folder]:
                return
            self._entries[folder].add(entry)
            location, kind = folder, "folder"


def _fixed_folder(pattern: str) -> str:
    """The folder above its first wildcard. A local folder may have brackets in its own name."""
    folder = pattern.rpartition("/")[0]
    while WILDCARD.search(folder) and not os.path.exists(folder):
        folder = folder.rpartition("/")[0]
    return folder


def _not_found(location: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location)
