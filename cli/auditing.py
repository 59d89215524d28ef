"""`audit`, and the verdict that ends a build."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..pipeline.audit.verdict import Audit, audit_datasets
from ..pipeline.dataset.folder import Dataset
from ..pipeline.files import write_atomically
from ..recipes.errors import UserError
from .cluster import start_executor
from .output import say, show_table

SHOWN_PER_CHECK = 10


def audit_and_report(folders: Sequence[str], json_file: Path | None, workers: int | None, address: str | None) -> bool:
    datasets = list({dataset.folder.resolve(): dataset for dataset in map(Dataset, folders)}.values())
    for dataset in datasets:
        if (
            json_file
            and isinstance(dataset.folder, Path)
            and json_file.resolve().is_relative_to(dataset.folder.resolve())
        ):
            raise UserError(
                f"{json_file} lies inside the dataset {dataset.folder}, which never changes. Choose another --json."
            )
    if json_file and os.path.lexists(json_file) and not _is_an_audit(json_file):
        raise UserError(f"{json_file} exists, and is no earlier result of `noisemill audit`. Choose another --json.")
    with start_executor(workers, address) as executor:
        audit = audit_datasets(datasets, executor.stream)
    show_audit(audit, voices=len(audit.closest_voices))
    if json_file:
        with write_atomically(json_file) as file:
            file.write((json.dumps(audit.as_json(), indent=1) + "\n").encode())
    return audit.is_sound


def _is_an_audit(path: Path) -> bool:
    """One that this command wrote. A dataset's own audit.json names no folder, and is one of its records."""
    try:
        # An empty file, as `mktemp` makes, has nothing to lose.
        if not (data := path.read_bytes() if path.is_file() else b"?"):
            return True
        audit = json.loads(data)
        return {"sound", "problems", "unproved"} <= audit.keys() and all("folder" in own for own in audit["datasets"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False


def show_audit(audit: Audit, voices: int) -> None:
    if audit.closest_voices:
        rows = [
            [
                *(f"{speaker} ({split})" for speaker, split in zip(pair["speakers"], pair["splits"], strict=True)),
                f"{pair['cosine']:.3f}",
            ]
            for pair in audit.closest_voices[:voices]
        ]
        show_table(["closest voices across splits", "", "cosine"], rows)
    for own in audit.shared:
        say(
            f"Shared by {' and '.join(own['splits'])}: {own['count']:,} {own['kind']}(s), "
            f"such as {own['examples'][0]} ({own['reason']})."
        )
    for statement in audit.unproved:
        say(f"Not proved: {statement}")
    seen: Counter[str] = Counter()
    for problem in audit.problems:
        seen[problem.check] += 1
        if seen[problem.check] <= SHOWN_PER_CHECK:
            say(f"FAIL {problem.check}: {problem}")
    splits = [split for dataset in audit.datasets for split in dataset["splits"].values()]
    samples, measured, convolved = (
        sum(split[count] for split in splits) for count in ("samples", "snr_checked", "snr_convolved")
    )
    shards = sum(dataset["shards"] for dataset in audit.datasets)
    checked = f"{shards:,} shard(s) and {samples:,} samples, {measured:,} with a measurable SNR"
    checked += f", and the SNR of {convolved:,} more in rooms from their sources" if convolved else ""
    if audit.is_sound:
        say(f"Audit: sound. Checked {checked}.")
    else:
        counts = ", ".join(f"{count:,} of {check}" for check, count in seen.items())
        say(f"Audit: NOT sound. Checked {checked}. Problems: {counts}. --json lists them all.")
