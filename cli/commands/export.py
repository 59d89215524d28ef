"""`export`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from ...common.errors import UserError
from ..output import say, show_table
from .options import Enrolment, MaxAttenuation, SpeakerModel, Trust, Workers, attenuation_limit, given, shown

app = typer.Typer()


class AudioFormat(StrEnum):
    wav = "wav"
    flac = "flac"


@app.command()
def export(
    source: Annotated[
        str,
        typer.Argument(
            metavar="DATASET|RUN", help="The folder or URL of a dataset, or of a run with a one-step model."
        ),
    ],
    out: Annotated[
        str,
        typer.Option(
            metavar="DIR|FILE.onnx",
            help="For a dataset, a new or empty folder. For a run, an .onnx file. Either may be a URL.",
        ),
    ],
    splits: Annotated[
        list[str] | None, typer.Option("--split", metavar="NAME", help="A split to export. Repeatable. Default: all.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Export only the samples that meet this SQL condition.")
    ] = None,
    audio_format: Annotated[
        AudioFormat | None,
        typer.Option(
            "--format", help="The audio's format. flac is smaller, but Kaldi then needs the flac program. Default: wav."
        ),
    ] = None,
    lowest_rate: Annotated[
        bool, typer.Option("--lowest-rate", help="Write each sample at the lowest usual rate that holds its band.")
    ] = False,
    workers: Workers = None,
    enrolment: Enrolment = None,
    max_attenuation_db: MaxAttenuation = None,
    speaker_model: SpeakerModel = None,
    trust: Trust = None,
) -> None:
    """Write a dataset as plain files, or a model as ONNX.

    A dataset becomes audio files with Lhotse cuts and Kaldi tables. A run must hold a one-step model.
    """
    from ...common.files import locate
    from ...training.trainer.summary import is_run

    if shown(out).lower().endswith(".onnx"):
        unfit: dict[str, Any] = {
            "split": splits,
            "where": where,
            "format": audio_format,
            "lowest-rate": lowest_rate,
            "workers": workers,
        }
        _refuse(unfit, "a dataset, and --out names a model's file")
        options = given(enrolment=enrolment, trust=trust) | attenuation_limit(max_attenuation_db)
        _export_run(source, out, models=given(speaker=speaker_model), **options)
    elif is_run(locate(source)):
        raise UserError(f"{shown(source)} is a run. Give --out a file that ends in .onnx, such as model.onnx.")
    else:
        unfit = {"enrolment": enrolment, "max-attenuation-db": max_attenuation_db, "speaker-model": speaker_model}
        _refuse(unfit | {"trust": trust}, "a run, whose --out ends in .onnx")
        options = given(splits=splits, where=where, audio_format=audio_format and audio_format.value)
        _export_dataset(source, out, lowest_rate=lowest_rate, workers=workers, **options)


def _refuse(options: dict[str, Any], purpose: str) -> None:
    if names := [name for name, value in options.items() if value]:
        raise UserError(f"--{names[0]} is for {purpose}. Leave it out.")


def _export_run(run: str, out: str, **options: Any) -> None:
    from ...training import api

    model = api.export(run, out, say=say, **options)
    say(f"Wrote {shown(out)}: {model.num_bytes / 1e6:,.1f} MB, for mono audio at {model.sample_rate:,} Hz.")
    say(f"In onnxruntime it gives what `enhance` does, with a difference {model.agreement_db:.0f} dB under the signal.")


def _export_dataset(dataset: str, out: str, **options: Any) -> None:
    from ...pipeline import api
    from ...pipeline.dataset.exporting.destination import SUMMARY

    summary = api.export(dataset, out, **options)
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
