"""Where an export goes: what is refused, and how an unfinished one is kept from passing for a whole one."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from ....common.errors import Interrupted, UserError
from ....common.files import Location, list_files, write_bytes
from ....common.out_folders import FolderKind
from ..folder import Dataset

SUMMARY = "export.json"
CUTS = "cuts.jsonl.gz"
STAGING, UNFINISHED = ".noisemill-exporting", ".noisemill-unfinished-export"
EXPORT_FOLDER = FolderKind("export", lock=f"{STAGING}/lock")
EXPORT_URL = FolderKind("export", marker=UNFINISHED)
# What an export writes. The manifests are removed first, so that none names audio that is gone.
WRITTEN = (
    rf"[^/]+/({re.escape(CUTS)}|wav\.scp|spk1\.scp|utt2spk|spk2utt|utt2dur|utt2fs|text)",
    r"[^/]+/(noisy|clean)/\w+\.(wav|flac)",
)


def check_output(out: Location, dataset: Dataset) -> None:
    if "|" in str(out) or not str(out).isprintable():
        raise UserError(
            f"{str(out)!r} has a | or an unprintable character, which wav.scp cannot hold. Choose another --out."
        )
    _refuse_finished(out)
    (EXPORT_FOLDER if isinstance(out, Path) else EXPORT_URL).check(out, [("the dataset", dataset.folder)])


@contextmanager
def exporting(out: Location, summary: Mapping[str, Any]) -> Iterator[Location]:
    """Gives the folder to write the splits to, for one export at a time. What a killed one left is removed.

    `summary` is written as it is at the end.
    """
    try:
        with _staged(out, summary) if isinstance(out, Path) else _in_place(out, summary) as folder:
            yield folder
    except KeyboardInterrupt:
        raise Interrupted("Stopped. Nothing was exported.") from None


@contextmanager
def _staged(out: Path, summary: Mapping[str, Any]) -> Iterator[Path]:
    """An empty, hidden folder in `out`, whose splits are moved into place when all are whole."""
    staged = out / STAGING / "files"
    with ExitStack() as afterwards, EXPORT_FOLDER.locked(out) as check_lock:
        try:
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
            yield staged
            _sync_folders(staged)
            check_lock()
            EXPORT_FOLDER.check(out)
            for split in list(staged.iterdir()):
                split.rename(out / split.name)
            _write_summary(out, summary)
        finally:
            check_lock()  # The folder may be another export's by now.
            shutil.rmtree(staged, ignore_errors=True)
            afterwards.callback(shutil.rmtree, out / STAGING, ignore_errors=True)  # It holds the lock.


@contextmanager
def _in_place(out: UPath, summary: Mapping[str, Any]) -> Iterator[UPath]:
    """An object store cannot move a folder, so there only the summary tells that the export is whole."""
    with EXPORT_URL.locked(out) as check_lock:
        _refuse_finished(out)  # Another may have finished while this one waited.
        EXPORT_URL.mark(out)
        try:
            _remove_written(out)
            yield out
            check_lock()
            _write_summary(out, summary)
        finally:
            with suppress(Exception):  # The marker then stays, and the next export clears up.
                check_lock()
                if not (out / SUMMARY).exists():
                    _remove_written(out)
                (out / UNFINISHED).unlink()


def _write_summary(out: Location, summary: Mapping[str, Any]) -> None:
    write_bytes(out / SUMMARY, (json.dumps(summary, indent=1) + "\n").encode())


def _refuse_finished(out: Location) -> None:
    if (out / SUMMARY).exists():
        raise UserError(f"{out} holds an export already. Give --out a new or empty folder.")


def _remove_written(out: UPath) -> None:
    names = list_files(out)
    with ThreadPoolExecutor() as pool:
        for pattern in WRITTEN:
            list(pool.map(out.fs.rm_file, [(out / name).path for name in names if re.fullmatch(pattern, name)]))


def _sync_folders(root: Path) -> None:
    """Each file is on the disk already. Without their names, a power cut could leave a split that lacks some."""
    for folder, _, _ in os.walk(root):
        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):  # Not every file system can.
            os.fsync(descriptor)
        os.close(descriptor)
