"""`export`, with its summary."""

from collections.abc import Sequence
from pathlib import Path

from ..pipeline.dataset.export import SUMMARY, AudioFormat, export_dataset
from ..pipeline.dataset.folder import Dataset
from ..pipeline.progress import progress_bars
from ..recipes.errors import UserError
from .output import say, show_table


def export_and_report(
    folder: str, out: str, splits: Sequence[str], audio_format: AudioFormat, workers: int | None
) -> None:
    if "://" in out:
        raise UserError(f"--out {out}: Kaldi and Lhotse read local files. Give --out a folder.")
    dataset = Dataset(folder)
    with progress_bars() as progress:
        summary = export_dataset(dataset, Path(out), progress, splits, audio_format, workers)
    rows = [
        [
            name,
            f"{own['samples']:,}",
            f"{own['seconds'] / 3600:,.3f}",
            "noisy, clean" if own["has_references"] else "noisy",
        ]
        for name, own in summary["splits"].items()
    ]
    show_table(["split", "samples", "hours", "audio"], rows)
    say(f"Each split's folder has its audio, Lhotse cuts and Kaldi tables. {Path(out) / SUMMARY} describes them.")
