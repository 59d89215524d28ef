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
    Guidance,
    MaxAttenuation,
    SecsEncoder,
    SecsModel,
    SemanticModel,
    Solver,
    SpeakerModel,
    Temperature,
    TestSplits,
    Trust,
    Vocoder,
    VocoderModel,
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
        list[str] | None,
        typer.Argument(
            metavar="[RUN...]", help="Runs or weights files to score, each as PATH or NAME=PATH. They need --data."
        ),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="DIR|URL", help="The dataset to score on.")] = None,
    split: TestSplits = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Break the scores down by this column of the dataset. Repeatable."),
    ] = None,
    clean: Annotated[
        str | None,
        typer.Option(metavar="DIR|URL", help="A folder of clean references to score against, in place of --data."),
    ] = None,
    noisy: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|URL", help="A folder of the unprocessed inputs, in place of --data. It gets a row of its own."
        ),
    ] = None,
    estimate: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]DIR", help="A folder of another system's enhanced files. Repeatable."),
    ] = None,
    trained_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=DATASET",
            help="What a system trained on, to check for leaks: a dataset, a run, a recipe or a folder. Repeatable.",
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Any of dnsmos_sig, dnsmos_bak, dnsmos_ovrl, pesq, csig, cbak, covl, stoi, estoi, si_sdr, sdr, lsd, "
            "mcd, attenuation, speechbertscore, lps, secs, wer and her, or your own as MODULE:CLASS. dnsmos, composite "
            "and all stand for several. Default: those up to attenuation, which download no model.",
        ),
    ] = None,
    max_files: Annotated[
        int | None,
        typer.Option(min=1, help="Score only this many files of each split, chosen at random. Default: all."),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(
            min=0, max=2**63 - 1, help="The seed of --max-files, the starting noise, the intervals and the examples."
        ),
    ] = 0,
    steps: Annotated[
        str | None,
        typer.Option(metavar="N,M", help="How many solver steps. Several numbers give a row each. Default: the run's."),
    ] = None,
    solver: Solver = None,
    guidance: Guidance = None,
    temperature: Temperature = None,
    vocoder: Vocoder = None,
    vocoder_model: VocoderModel = None,
    max_attenuation_db: MaxAttenuation = None,
    semantic_model: SemanticModel = None,
    speaker_model: SpeakerModel = None,
    asr_model: AsrModel = None,
    true_text: Annotated[
        bool,
        typer.Option(
            "--true-text", help="For wer and her, compare with the sample's text, or the .txt beside each clean file."
        ),
    ] = False,
    secs_encoder: SecsEncoder = None,
    secs_model: SecsModel = None,
    speechbert_model: Annotated[
        str | None, typer.Option(help="The hub id or folder of the encoder for speechbertscore. Default: mHuBERT-147.")
    ] = None,
    phoneme_model: Annotated[
        str | None,
        typer.Option(
            help="The hub id or folder of the phoneme recogniser for lps. Default: wav2vec2-lv-60-espeak-cv-ft."
        ),
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(help="The language of plain files, such as en or zh, for wer and her. Default: detected."),
    ] = None,
    speaker_pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="Captures the speaker from a plain file's path. Default: its first folder, or its name up to _ or -.",
        ),
    ] = None,
    workers: Workers = None,
    address: Address = None,
    trust: Trust = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Score runs, or any system's enhanced files.

    It writes tables, figures and a page of examples. A system is refused if it trained on what it is scored on.
    """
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
    from ...training.evaluation.metrics import METRICS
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
    directions = {METRICS.find(name).higher_is_better for name in results.metrics}
    legend = ["↑ Higher is better."] * (True in directions) + ["↓ Lower is better."] * (False in directions)
    legend.append("Under each metric is the sample rate that it was taken at.")
    has_intervals = any(mean.low is not None for mean in results.summary)
    legend.append("Brackets hold 95% intervals over speakers." if has_intervals else "Intervals need two speakers.")
    say(_printable(" ".join(legend)))
    for line in remarks(results):
        say(line)
    causes = list(
        dict.fromkeys(f"  {failure.file} of {failure.system}: {failure.reason}" for failure in results.failures)
    )
    if causes:
        say(
            "\n".join(
                [
                    "Failed:",
                    *causes[:FAILURES_SHOWN],
                    *["  failures.csv lists them all."] * (len(causes) > FAILURES_SHOWN),
                ]
            )
        )
    say(f"For more tables, and examples to listen to, open {shown(results.folder, REPORT)}")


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
