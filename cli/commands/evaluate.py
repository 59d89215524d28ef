"""`evaluate`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len
from rich.console import Console

from ..output import say, show_table
from .options import (
    Address,
    AsrModel,
    Device,
    Gpus,
    MaxAttenuation,
    SecsEncoder,
    SecsModel,
    Trust,
    Workers,
    attenuation_limit,
    given,
    shown,
)

if TYPE_CHECKING:
    from ...training.evaluation.results import Results

FAILURES_SHOWN = 5
COLUMN_GAP = 3

app = typer.Typer()


@app.command()
def evaluate(
    out: Annotated[
        str,
        typer.Option(metavar="DIR|URL", help="A new or empty folder, or an earlier evaluation's, to reuse its work."),
    ],
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN...]", help="Run folders or URLs, each as PATH or NAME=PATH.")
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="DIR|URL", help="Score on this dataset.")] = None,
    split: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: the test splits.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Break the scores down by this column. Repeatable.")
    ] = None,
    clean: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="Score against these files, and not on a dataset.")
    ] = None,
    noisy: Annotated[str | None, typer.Option(metavar="DIR|URL", help="With --clean: the unprocessed input.")] = None,
    estimate: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]DIR", help="Any system's output. Repeatable.")
    ] = None,
    trained_on: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DATASET", help="A system's data, in any form that check takes. Repeatable."),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Of dnsmos_sig, dnsmos_bak, dnsmos_ovrl, pesq, csig, cbak, covl, stoi, estoi, si_sdr, sdr, lsd, mcd, "
            "attenuation, speechbertscore, lps, secs, wer, her and your own MODULE:CLASS; or all. "
            "Default: ours but for the last five, which download models.",
        ),
    ] = None,
    max_files: Annotated[int | None, typer.Option(min=1, help="Score a random sample of each split.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Of the sample, the noise and the bootstrap.")] = 0,
    steps: Annotated[str | None, typer.Option(metavar="N,M", help="Solver steps. Several give a row each.")] = None,
    solver: Annotated[str | None, typer.Option(help="As for enhance.")] = None,
    guidance: Annotated[float | None, typer.Option(min=0, max=10, help="As for enhance.")] = None,
    temperature: Annotated[float | None, typer.Option(min=0, max=2, help="As for enhance.")] = None,
    vocoder: Annotated[str | None, typer.Option(help="As for enhance.")] = None,
    vocoder_model: Annotated[str | None, typer.Option(help="As for enhance.")] = None,
    max_attenuation_db: MaxAttenuation = None,
    semantic_model: Annotated[str | None, typer.Option(help="Where the runs' semantic encoder is, if moved.")] = None,
    speaker_model: Annotated[str | None, typer.Option(help="Where the runs' speaker encoder is, if moved.")] = None,
    asr_model: AsrModel = None,
    true_text: Annotated[
        bool, typer.Option("--true-text", help="Compare transcripts with the true text, not the reference's.")
    ] = False,
    secs_encoder: SecsEncoder = None,
    secs_model: SecsModel = None,
    speechbert_model: Annotated[
        str | None, typer.Option(help="For speechbertscore: an encoder's hub id or folder. Default: mHuBERT-147.")
    ] = None,
    phoneme_model: Annotated[str | None, typer.Option(help="For lps: a CTC recogniser of phonemes.")] = None,
    language: Annotated[str | None, typer.Option(help="Of files, such as en or zh. Default: detected.")] = None,
    speaker_pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Captures the speaker from a file's relative path.")
    ] = None,
    workers: Workers = None,
    address: Address = None,
    trust: Trust = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Score runs on a dataset's test splits, or any system's files, and write the tables."""
    from ...training import api

    options = given(data=data, splits=split, by=by, clean=clean, noisy=noisy, estimates=estimate, max_files=max_files)
    options |= given(language=language, speaker_pattern=speaker_pattern, metrics=metrics, true_text=true_text)
    options |= given(asr_model=asr_model, secs_encoder=secs_encoder, secs_model=secs_model)
    options |= given(speechbert_model=speechbert_model, phoneme_model=phoneme_model, trained_on=trained_on)
    options |= given(steps=steps, solver=solver, guidance=guidance, temperature=temperature, seed=seed)
    options |= given(vocoder=vocoder, vocoder_model=vocoder_model, trust=trust) | attenuation_limit(max_attenuation_db)
    options |= given(workers=workers, address=address, device=device, gpus=gpus)
    models = given(semantic=semantic_model, speaker=speaker_model)
    show_results(api.evaluate(runs or (), out=out, models=models, **options))


def show_results(results: "Results") -> None:
    from ...pipeline.dataset.folder import REPORT
    from ...training.evaluation.report.tables import breakdown_table, remarks, table, wide_gains_table
    from ...training.evaluation.summaries.summary import CLEAN_INPUTS

    _show_in_blocks(*table(results, with_intervals=True), num_labels=1)
    headings, rows = wide_gains_table(results)
    if rows:
        _show_in_blocks(headings, rows, num_labels=1)
    if CLEAN_INPUTS in results.subsets and "mixture" not in results.by:
        headings, rows = table(results, CLEAN_INPUTS, with_intervals=True)
        _show_in_blocks(["On clean inputs", *headings[1:]], rows, num_labels=1)
    for column in results.by:
        _show_in_blocks(*breakdown_table(results, column), num_labels=2)
    has_intervals = any(mean.low is not None for mean in results.summary)
    intervals = "Brackets hold 95% intervals over speakers." if has_intervals else "Intervals need two speakers."
    say(
        _printable(
            f"↑ Higher is better. ↓ Lower is better. Under each metric is the rate that it was taken at. {intervals}"
        )
    )
    for line in remarks(results):
        say(line)
    causes = list(
        dict.fromkeys(f"  {failure.file} of {failure.system}: {failure.reason}" for failure in results.failures)
    )
    if causes:
        say("\n".join(["Failed:", *causes[:FAILURES_SHOWN], *["  ..."] * (len(causes) > FAILURES_SHOWN)]))
    say(f"Subsets, intervals, figures and examples: {shown(results.folder, REPORT)}")


def _printable(text: str) -> str:
    return text.replace("↑", "^").replace("↓", "v") if Console().options.ascii_only else text


def _show_in_blocks(headings: list[str], rows: list[list[str]], num_labels: int) -> None:
    """A table that is squeezed to fit breaks its numbers. Each block repeats the first `num_labels` columns."""
    headings = list(map(_printable, headings))
    columns = ("\n".join(column).split("\n") for column in zip(headings, *rows, strict=True))
    widths = [max(map(cell_len, lines)) + COLUMN_GAP for lines in columns]
    blocks = [list(range(num_labels))]
    for column in range(num_labels, len(headings)):
        if len(blocks[-1]) > num_labels and sum(widths[member] for member in (*blocks[-1], column)) >= Console().width:
            blocks.append(list(range(num_labels)))
        blocks[-1].append(column)
    for block in blocks:
        show_table([headings[column] for column in block], [[row[column] for column in block] for row in rows])
