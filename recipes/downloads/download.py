"""Works out which archives a corpus or a recipe still needs, and brings them into the corpus's folder."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.filesize import decimal
from rich.progress import Progress

from ...common.errors import UserError
from ...common.locks import take_lock
from ...common.out_folders import nearest_existing
from ...common.wording import counted
from ..corpora import PUBLIC_CORPORA
from ..corpora.public.catalogue import DOWNLOADS, Archive, Catalogue
from ..corpora.public.source import PublicSource
from ..corpora.tree import find_landmarks
from ..loading import SHIPPED, load_recipe
from .fetching import Unavailable, fetch
from .unpacking import DamagedArchive, Unpacked, merge, unpack


@dataclass(frozen=True)
class Download:
    """What one corpus's folder still lacks."""

    corpus: str
    folder: Path
    subsets: tuple[str, ...]
    archives: tuple[Archive, ...]
    by_hand: tuple[str, ...]  # Subsets that have no archive to fetch.

    @property
    def catalogue(self) -> Catalogue:
        return PUBLIC_CORPORA[self.corpus].catalogue

    @property
    def licence(self) -> str:
        return PUBLIC_CORPORA[self.corpus].model_fields["licence"].default

    @property
    def size(self) -> int:
        return sum(archive.size for archive in self.archives)


def plan_downloads(names: Sequence[str], root: Path) -> list[Download]:
    """Each name is `corpus`, `corpus:subset,subset`, or a recipe, which stands for the corpora that it reads."""
    root = Path(os.path.realpath(root.expanduser()))
    wanted: dict[str, dict[str, None]] = {}
    for name in names:
        for corpus, subsets in _resolve(name, root):
            wanted.setdefault(corpus, {}).update(dict.fromkeys(subsets))
    return [_plan(corpus, root / corpus, tuple(subsets)) for corpus, subsets in wanted.items()]


def check_space(downloads: Sequence[Download]) -> None:
    """Refuses only what cannot fit: audio is at least as large unpacked."""
    devices: dict[int, int] = {}
    for download in downloads:
        existing = nearest_existing(download.folder)
        arrived = sum(file.stat().st_size for file in (download.folder / DOWNLOADS).glob("*") if file.is_file())
        device = existing.stat().st_dev
        devices[device] = needed = devices.get(device, 0) + max(download.size - arrived, 0)
        if needed > (free := shutil.disk_usage(existing).free):
            raise UserError(
                f"{existing} has {decimal(free)} free, and this needs at least {decimal(needed)}. "
                "Free some space, choose another --to, or ask for fewer subsets."
            )


def run_download(download: Download, progress: Progress, mirror: str | None, keep_archives: bool) -> list[str]:
    """Returns what the user should know afterwards."""
    folder, work, notes = download.folder, download.folder / DOWNLOADS, []
    work.mkdir(parents=True, exist_ok=True)
    with take_lock(work / "lock", f"Another download is writing to {folder}. Wait for it, then run this again."):
        # Until each is unpacked, a build refuses the corpus rather than use a part of it.
        for archive in download.archives:
            archive.pending_marker(folder).touch()
        for archive in download.archives:
            url = f"{mirror.rstrip('/')}/{download.corpus}/{archive.name}" if mirror else archive.url
            left_out, broke_off_at = _bring(archive, url, folder, progress, keep_archives)
            if left_out:
                links = counted(len(left_out), "link or device", "links or devices")
                notes.append(f"Left out {links} in {archive.name}, such as {left_out[0]}.")
            if broke_off_at:
                notes.append(f"{archive.name} breaks off at {broke_off_at}. Every whole file in it was kept.")
            _done_marker(archive, folder).touch()
            archive.pending_marker(folder).unlink()
        if not any(work.glob("*.pending")):
            for marker in work.glob("*.done"):
                marker.unlink()
    return notes


def check_found(downloads: Sequence[Download]) -> None:
    """That every subset is now where a build will look for it."""
    faults = []
    for download in downloads:
        catalogue, folder = download.catalogue, download.folder
        if lost := [name for name in _absent(catalogue, folder, download.subsets) if name not in download.by_hand]:
            layout = "\n    ".join(catalogue.layout)
            faults.append(
                f"The archives did not unpack as expected: {', '.join(lost)} cannot be found in {folder}. "
                f"What they held is kept there. {catalogue.title} should look like this:\n    {layout}"
            )
    if by_hand := [download.corpus for download in downloads if download.by_hand]:
        faults.append(f"Still to be fetched by hand, as described above: {', '.join(by_hand)}.")
    if faults:
        raise UserError("\n".join(faults))


def _resolve(name: str, root: Path) -> Iterator[tuple[str, list[str]]]:
    corpus, colon, listed = name.partition(":")
    if corpus in PUBLIC_CORPORA:
        known = PUBLIC_CORPORA[corpus].catalogue.subsets
        subsets = [part.strip() for part in listed.split(",")] if colon else [n for n in known if known[n].is_default]
        if unknown := [subset for subset in subsets if subset not in known]:
            raise UserError(f"{corpus} has no subset {unknown[0]!r}. Choose from {', '.join(known)}.")
        yield corpus, subsets
    elif os.path.isfile(name) or name in (shipped := sorted(path.stem for path in SHIPPED.glob("*.yaml"))):
        sources = load_recipe(name, [f"root={json.dumps(str(root), ensure_ascii=False)}"]).sources
        # A source with a path of its own is the user's copy.
        ours = [s for s in sources if isinstance(s, PublicSource) and s.path == os.path.realpath(root / s.corpus)]
        if not ours:
            raise UserError(f"{name} reads no public corpus from its default `path`, so there is nothing to download.")
        yield from ((source.corpus, list(source.chosen)) for source in ours)
    else:
        raise UserError(
            f"{name} is no corpus, recipe or file. The corpora are {', '.join(PUBLIC_CORPORA)}; "
            f"the shipped recipes are {', '.join(shipped)}."
        )


def _plan(corpus: str, folder: Path, subsets: tuple[str, ...]) -> Download:
    catalogue = PUBLIC_CORPORA[corpus].catalogue
    absent = _absent(catalogue, folder, subsets)
    archives = dict.fromkeys(
        archive
        for name in subsets
        for archive in catalogue.subsets[name].archives
        if archive.pending_marker(folder).exists() or (name in absent and not _done_marker(archive, folder).exists())
    )
    by_hand = tuple(name for name in absent if not catalogue.subsets[name].archives)
    return Download(corpus, folder, subsets, tuple(archives), by_hand)


def _absent(catalogue: Catalogue, folder: Path, subsets: Sequence[str]) -> list[str]:
    paths = find_landmarks(str(folder), catalogue.patterns, catalogue.ignored_folders)
    return [name for name in subsets if not all(paths[pattern] for pattern in catalogue.subsets[name].patterns)]


def _done_marker(archive: Archive, folder: Path) -> Path:
    """Lasts only while other archives are pending, so that a subset which is deleted later is fetched again."""
    return folder / DOWNLOADS / f"{archive.name}.done"


def _bring(archive: Archive, url: str, folder: Path, progress: Progress, keep_archives: bool) -> Unpacked:
    work, pieces, fetched = folder / DOWNLOADS, [], []
    task = progress.add_task(archive.name)

    def report(done: int, total: int | None) -> None:
        progress.update(task, completed=done, total=total)

    for suffix in archive.pieces:
        # One that lies in the corpus's folder is the user's own: it is used, and never moved or deleted.
        if not (piece := folder / (archive.name + suffix)).is_file():
            fetched.append(piece := work / piece.name)
            progress.reset(task, description=f"Fetching {piece.name}")
            try:
                if not piece.exists():
                    fetch(url + suffix, piece, report)
            except Unavailable as error:
                raise UserError(f"{error} If you can get it another way, save it as {folder / piece.name}.") from None
        pieces.append(piece)

    staging, size = work / "unpacking", sum(piece.stat().st_size for piece in pieces)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        progress.reset(task, description=f"Checking {archive.name}", total=size)
        _check_sum(archive, pieces[0])
        progress.reset(task, description=f"Unpacking {archive.name}", total=size)
        unpacked = unpack(archive.name, pieces, staging, partial(progress.advance, task), archive.may_end_early)
        merge(staging, folder)
    except DamagedArchive as error:
        for piece in fetched:
            piece.replace(work / f"{piece.name}.rejected")
        fix = f"It was set aside in {work}: run this again" if fetched else f"Remove {pieces[0]} and run this again"
        raise UserError(
            f"{error} Nothing of it was used. {fix} to fetch it afresh. If its publisher has replaced it and you "
            f"trust it, unpack it in {folder} yourself and delete {archive.pending_marker(folder)}."
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    for piece in fetched:
        (work / f"{piece.name}.rejected").unlink(missing_ok=True)
        if keep_archives and not os.path.lexists(folder / piece.name):
            piece.replace(folder / piece.name)
        elif not keep_archives:
            piece.unlink()
    progress.update(task, description=archive.name, completed=size)
    return unpacked


def _check_sum(archive: Archive, path: Path) -> None:
    if archive.checksum:
        algorithm, _, expected = archive.checksum.partition(":")
        with path.open("rb") as file:
            actual = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
        if actual != expected:
            raise DamagedArchive(f"{archive.name} has the {algorithm} sum {actual}, and should have {expected}.")
