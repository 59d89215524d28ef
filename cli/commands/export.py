"""`export`."""

from enum import StrEnum
from typing import Annotated

import typer

from ..output import say, show_table
from .options import Workers, shown

app = typer.Typer()


class AudioFormat(StrEnum):
    wav = "wav"
    flac = "flac"


@app.command()
def export(
    dataset: Annotated[str, typer.Argument(metavar="DIR", help="A finished dataset: a folder or a URL.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder, or a URL.")],
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME", help="Default: all. Repeatable.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Only the samples that meet this SQL condition.")
    ] = None,
    audio_format: Annotated[
        AudioFormat, typer.Option("--format", help="flac is smaller, and Kaldi then needs the flac program.")
    ] = AudioFormat.wav,
    lowest_rate: Annotated[
        bool, typer.Option("--lowest-rate", help="Write each sample at the lowest usual rate that holds its band.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Write clean/ and noisy/ audio files, with Lhotse cuts and Kaldi tables."""
    from ...pipeline import api
    from ...pipeline.dataset.exporting.destination import SUMMARY

    summary = api.export(
        dataset,
        out,
        splits=splits or (),
        where=where,
        audio_format=audio_format.value,
        lowest_rate=lowest_rate,
        workers=workers,
    )
    rows = [
        [
            name,
            f"{split['samples']:,}",
            f"{split['seconds'] / 3600:,.3f}",
            "noisy, clean" if split["has_references"] else "noisy",
            ", ".join(f"{int(rate) / 1000:g}" for rate in split["samples_by_rate"]),
        ]
        for name, split in summary["splits"].items()
    ]
    show_table(["split", "samples", "hours", "audio", "kHz"], rows)
    say(f"Each split's folder has its audio, Lhotse cuts and Kaldi tables. {shown(out, SUMMARY)} describes them.")
