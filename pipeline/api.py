"""What each command on corpora and datasets does, as one call. Arguments are named after the command's options.

A mistake raises UserError. A call that takes `workers` may start and stop Ray, which must not be running in this
process. Each imports its machinery when it runs, since Ray is slow to import.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.errors import UserError, is_disk_full
from ..common.files import Location, locate, write_atomically
from ..common.full_disks import explains_full_disk
from ..common.progress import progress_bars
from ..recipes.loading import load_recipe
from ..recipes.schema import Recipe
from .dataset.folder import REPORT, Dataset

if TYPE_CHECKING:
    from ..recipes.downloads.download import Download
    from .audit.verdict import Audit
    from .building.dataset_writer import Built
    from .building.preview import Preview
    from .dataset.exporting.export import AudioFormat


@dataclass(frozen=True)
class BuildOutcome:
    out: Location
    dataset: Dataset
    built: "Built | None"  # None if `out` already held the dataset.
    reused: Dataset | None
    elapsed_s: float
    comparable: dict[str, dict[str, Any]]  # By split: whether its scores compare with those on `reused`.


@dataclass(frozen=True)
class WrittenReport:
    path: Location
    audit: "Audit | None"  # If a new one was asked for.
    card: Location | None  # If the page went into the dataset.


@explains_full_disk("What has arrived is kept.", out="to")
def download(
    names: str | Sequence[str],
    to: str | Path,
    *,
    dry_run: bool = False,
    keep_archives: bool = False,
    mirror: str | None = None,
    confirm: Callable[[], object] = lambda: None,
    say: Callable[[str], None] = print,
    progress: bool = True,
) -> list["Download"]:
    """Fetches, checks and unpacks public corpora. Returns what was to be fetched, with its sizes and licences.

    `confirm` is called before anything is fetched, and may raise. `say` is given the notes of each download.
    """
    from ..recipes.downloads.download import check_found, check_space, plan_downloads, run_download

    if mirror and not mirror.startswith(("http://", "https://")):
        raise UserError(f"--mirror {mirror}: give an address that starts with http:// or https://.")
    downloads = plan_downloads(listed(names), Path(to))
    if dry_run:
        return downloads
    if to_fetch := [corpus for corpus in downloads if corpus.archives]:
        check_space(to_fetch)
        confirm()
        with progress_bars(in_bytes=True, shown=progress) as bars:
            for corpus in to_fetch:
                for note in run_download(corpus, bars, mirror, keep_archives):
                    say(note)
    check_found(downloads)
    return downloads


@explains_full_disk()
def plan(
    recipe: str | Path | Mapping[str, Any],
    out: str | Path = ".",
    *,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    reuse: str | Path | None = None,
    progress: bool = True,
) -> "Preview":
    """The hours, groups, bytes and time of a build. It writes nothing."""
    loaded, folder, earlier = load_recipe(recipe, overrides), locate(out), Dataset(reuse) if reuse else None
    from .building.preview import preview_build
    from .executor.ray_executor import open_executor

    with open_executor(workers, None, progress_bars(shown=progress)) as executor:
        return preview_build(loaded, folder, executor, earlier)


def build(
    recipe: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    gpus: int | None = None,
    reuse: str | Path | None = None,
    split: str | None = None,
    progress: bool = True,
) -> Dataset:
    """Mixes, embeds, writes and audits a dataset, and writes its report, as the command does.

    `recipe` is a file, a shipped name, or a recipe's keys. `overrides` are as after `--set`. Raises UserError on a
    mistake, and if the shards fail their audit. It starts and stops Ray, which must not be running in this process.
    With `split`, it makes only that split of `reuse` again, and raises unless the audio has the recorded checksums.
    """
    loaded = load_recipe(recipe, overrides)
    return run_build(loaded, out, workers, address, reuse, device, gpus, progress, split).dataset


@explains_full_disk()
def run_build(
    recipe: Recipe,
    out: str | Path,
    workers: int | None = None,
    address: str | None = None,
    reuse: str | Path | None = None,
    device: str | None = None,
    gpus: int | None = None,
    progress: bool = True,
    split: str | None = None,
) -> BuildOutcome:
    """`build`, with an account of the work."""
    from .building.builder import build_dataset
    from .building.output.output_folder import check_output
    from .building.remaking import remake_split
    from .changes.comparability import compare_splits
    from .executor.ray_executor import open_executor

    started, folder, earlier = time.monotonic(), locate(out), Dataset(reuse) if reuse else None
    check_output(folder, recipe)  # Before Ray takes its seconds to start.
    if split is not None:
        if earlier is None:
            raise UserError("--split makes a split of a dataset again. Give that dataset, or its records, as --reuse.")
        earlier.fields(split)
    with open_executor(workers, address, progress_bars(shown=progress), device, gpus) as executor:
        if earlier and split:
            dataset, built = remake_split(recipe, folder, executor, earlier, split)
        else:
            dataset, built = build_dataset(recipe, folder, executor, earlier)
    comparable = compare_splits(earlier, dataset) if earlier else {}
    comparable = {split: comparable[split]} if split else comparable
    return BuildOutcome(folder, dataset, built, earlier, time.monotonic() - started, comparable)


@explains_full_disk(out="json_file")
def run_audit(
    datasets: str | Path | Sequence[str | Path],
    *,
    json_file: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> "Audit":
    """Checks datasets from their shards, and against each other. The verdict is the result's `is_sound`."""
    opened = list({dataset.folder.resolve(): dataset for dataset in map(Dataset, listed(datasets))}.values())
    if json_file:
        _check_json_file(Path(json_file), opened)
    with write_atomically(Path(json_file)) if json_file else nullcontext() as file:
        audit = _audit(opened, workers, address, progress)
        if file:
            file.write((json.dumps(audit.as_json(), indent=1) + "\n").encode())
    return audit


@explains_full_disk("Any earlier page is kept.")
def write_report(
    dataset: str | Path,
    out: str | Path | None = None,
    *,
    audit: bool = False,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> WrittenReport:
    """Writes a dataset's page again. `out` is an .html file or a folder. Without it, the card is written too."""
    from .cards.dataset_card import write_dataset_card
    from .report.dataset_page import check_replaceable, render_report

    if not audit and (workers or address):
        raise UserError("--workers and --address are for the audit. Add --audit, or leave them out.")
    opened = Dataset(dataset)
    path = locate(out) if out else opened.folder
    if not out or path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        if path.is_file():
            raise UserError(f"{path} is a file, and not a page. Give --out an .html file or a folder.")
        path /= REPORT
    with ExitStack() as writing:
        with _explain_refusal(path):  # A folder refuses here, before an audit takes its time.
            check_replaceable(path, opened)
            file = writing.enter_context(write_atomically(path))
        verdict = _audit([opened], workers, address, progress) if audit else None
        file.write(render_report(opened, verdict.as_json() if verdict else None))
        with _explain_refusal(path):
            writing.close()
    return WrittenReport(path, verdict, None if out else write_dataset_card(opened))


@explains_full_disk("Nothing was exported.")
def export(
    dataset: str | Path,
    out: str | Path,
    *,
    splits: str | Sequence[str] = (),
    where: str | None = None,
    audio_format: "AudioFormat" = "wav",
    lowest_rate: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Writes clean and noisy audio files, with Lhotse cuts and Kaldi tables. Returns the export's summary."""
    from .dataset.exporting.export import export_dataset

    if audio_format not in ("wav", "flac"):
        raise UserError(f"audio_format should be wav or flac, not {audio_format!r}.")
    opened = Dataset(dataset)
    with progress_bars(shown=progress) as bars:
        return export_dataset(opened, locate(out), bars, listed(splits), audio_format, workers, where, lowest_rate)


def diff(old: str | Path, new: str | Path) -> dict[str, Any]:
    """What differs between two datasets, and whether a model trained on one may be scored on the other."""
    from .changes.comparison import compare_datasets

    return compare_datasets(Dataset(old), Dataset(new))


def listed(given: Any) -> list[Any]:
    """A caller may give one name or path in place of a list."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def _audit(datasets: Sequence[Dataset], workers: int | None, address: str | None, progress: bool) -> "Audit":
    from .audit.verdict import audit_datasets
    from .executor.ray_executor import open_executor

    with open_executor(workers, address, progress_bars(shown=progress)) as executor:
        return audit_datasets(datasets, executor.stream)


def _check_json_file(path: Path, datasets: Sequence[Dataset]) -> None:
    for folder in (dataset.folder for dataset in datasets):
        if isinstance(folder, Path) and path.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{path} lies inside the dataset {folder}, which never changes. Choose another --json.")
    if os.path.lexists(path) and not _is_an_audit(path):
        raise UserError(f"{path} exists, and is no earlier result of `noisemill audit`. Choose another --json.")


def _is_an_audit(path: Path) -> bool:
    """One that this command wrote. A dataset's own audit.json names no folder, and is one of its records."""
    try:
        # An empty file, as `mktemp` makes, has nothing to lose.
        if not (data := path.read_bytes() if path.is_file() else b"?"):
            return True
        audit = json.loads(data)
        return {"sound", "problems", "unproved"} <= audit.keys() and all(
            "folder" in summary for summary in audit["datasets"]
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False


@contextmanager
def _explain_refusal(path: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise
        raise UserError(f"Cannot write {path} ({error.strerror or error}). Give --out another place.") from None
