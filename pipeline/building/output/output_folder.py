"""The folder of an unfinished build: what may be kept of it, without ever removing what a build did not write."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from ....common.error_log import ERROR_LOG
from ....common.errors import UserError
from ....common.files import Location, list_files, write_atomically
from ....common.locks import Check
from ....common.streams.objects import is_url
from ....recipes.corpora.base import StoredSource
from ....recipes.schema import Recipe
from ...dataset.folder import AUDIT, CACHE, DESCRIPTION, FROZEN, MANIFESTS, REMIX, REPORT, ROOMS, SCAN_CACHE
from ...dataset.provenance.recordings import ABSENT
from .completion import COMPLETION_MARKERS, PROGRESS, CompletionMarker, marker_path, read_marker
from .locks import BUILD_FOLDER, PARTIAL, UNFINISHED, lock_folder

CLIP_STORE = ".noisemill-clips"
# The files that differ from one build to another, and so may be left over.
WRITTEN = re.compile(
    rf"([^/]+)/\1-\d{{6,}}\.tar|{CACHE}/[^/]+\.(parquet|json\.gz)"
    rf"|{MANIFESTS}/[^/]+_(recordings|supervisions|cuts)\.jsonl\.gz"
    rf"|{FROZEN}/[^/]+/.+\.(jsonl\.gz|flac)"
    rf"|{REMIX}/[^/]+(-\d{{6,}}\.pcm|\.parquet)"
    rf"|{ROOMS}/[^/]+/(room|noise)-\d+\.flac|{re.escape(AUDIT)}|{re.escape(REPORT)}|{re.escape(ABSENT)}|{PARTIAL.pattern}"
)


def check_output(out: Location, recipe: Recipe) -> None:
    stored = (source for source in recipe.sources if isinstance(source, StoredSource))
    BUILD_FOLDER.check(
        out, [(f"the source {source.name}", Path(source.path)) for source in stored if not is_url(source.path)]
    )


class Output:
    def __init__(self, folder: Location, check_lock: Check) -> None:
        self.folder, self.check_lock = folder, check_lock
        self.initial_sizes = list_files(folder)  # When the build began.
        self.checksums: dict[str, str] = {}  # Of the records written so far, by path.
        self.total_shards: int | None = None
        self._kept: set[str] = set()

    @property
    def initial_bytes(self) -> int:
        """Of files that this build will keep, replace or remove."""
        return sum(size for path, size in self.initial_sizes.items() if WRITTEN.fullmatch(path))

    def begin(self, stage: str) -> None:
        """For `info`."""
        with self.write(PROGRESS) as file:
            file.write(json.dumps({"stage": stage, "total_shards": self.total_shards}).encode())

    def claim(self, path: str, plan: str) -> CompletionMarker | None:
        """Says that this file is part of the dataset. Returns its completion marker if it is finished as planned."""
        self.keep([path])
        if marker_path(path) in self.initial_sizes:
            marker = read_marker(self.folder, path)
            if (marker.plan, marker.entry["bytes"]) == (plan, self.initial_sizes.get(path)):
                return marker
            self.disown(path)
        self.check_lock()
        return None

    def disown(self, path: str) -> None:
        """The next run will write this file again."""
        (self.folder / marker_path(path)).unlink(missing_ok=True)

    def keep(self, paths: Iterable[str]) -> None:
        self._kept.update(paths)

    def write(self, path: str) -> AbstractContextManager[IO[bytes]]:
        self.check_lock()
        self.keep([path])
        return write_atomically(self.folder / path)

    @contextmanager
    def write_record(self, path: str) -> Iterator[IO[bytes]]:
        """A file whose checksum goes into dataset.json."""
        with self.write(path) as file:
            yield file
            file.seek(0)
            self.checksums[path] = hashlib.sha256(file.read()).hexdigest()

    def remove_leftovers(self) -> None:
        self.check_lock()
        _remove(
            self.folder,
            [path for path in list_files(self.folder) if WRITTEN.fullmatch(path) and path not in self._kept],
        )


@contextmanager
def claim_output(out: Location, fingerprints: Mapping[str, str]) -> Iterator[Output]:
    """Holds `out` for a build. One of another recipe is refused if it would replace finished work."""
    with lock_folder(out) as check_lock:
        if (out / DESCRIPTION).exists():
            raise UserError(f"Another build has just finished in {out}. Run this one again to compare them.")
        output, marker = Output(out, check_lock), json.dumps(fingerprints, sort_keys=True).encode()
        has_finished_files = any(
            path.startswith(COMPLETION_MARKERS) and path.endswith(".json") for path in output.initial_sizes
        )
        if has_finished_files and (out / UNFINISHED).read_bytes() != marker:
            raise UserError(
                f"{out} holds the finished part of a build with another recipe, other encoders or another --reuse. "
                "Run that command again to continue it, choose another --out, or remove that folder."
            )
        _remove(out, [path for path in output.initial_sizes if PARTIAL.fullmatch(path)])
        if SCAN_CACHE not in output.initial_sizes:  # The scan starts again, and would store it all a second time.
            _remove(out, sorted(_files_in(out, CLIP_STORE), key=lambda path: not path.endswith(".json")))
        with output.write(UNFINISHED) as file:
            file.write(marker)
        yield output
        remove_scaffolding(out)


def remove_scaffolding(out: Location) -> None:
    """Of a finished dataset."""
    if (out / UNFINISHED).exists():
        _remove(out, [*_files_in(out, CLIP_STORE), *_files_in(out, COMPLETION_MARKERS), ERROR_LOG, UNFINISHED])


def _files_in(out: Location, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in list_files(out / folder)]


def _remove(out: Location, paths: list[str]) -> None:
    for path in paths:
        (out / path).unlink(missing_ok=True)
    if isinstance(out, Path):
        for folder in sorted({folder for path in paths for folder in Path(path).parents[:-1]}, reverse=True):
            with suppress(OSError):  # Not empty.
                (out / folder).rmdir()
