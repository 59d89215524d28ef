"""`evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from ...recipes.errors import UserError
from .options import Address, AsrModel, Device, Gpus, SecsEncoder, SecsModel, Workers, given

app = typer.Typer()


@app.command()
def evaluate(
    out: Annotated[Path, typer.Option(help="A new or empty folder, or an earlier evaluation's, to reuse its work.")],
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN...]", help="Run folders, each as PATH or NAME=PATH.")
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="DIR|URL", help="Score on this dataset.")] = None,
    split: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: the test splits.")] = None,
    clean: Annotated[Path | None, typer.Option(help="Score against these files, and not on a dataset.")] = None,
    noisy: Annotated[Path | None, typer.Option(help="With --clean: the unprocessed input.")] = None,
    estimate: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]DIR", help="Any system's output. Repeatable.")
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Of dnsmos_sig, dnsmos_bak, dnsmos_ovrl, pesq, stoi, estoi, si_sdr, secs, wer and her; or all. "
            "Default: all but the last three, which download models.",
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
    semantic_model: Annotated[str | None, typer.Option(help="Where the runs' semantic encoder is, if moved.")] = None,
    speaker_model: Annotated[str | None, typer.Option(help="Where the runs' speaker encoder is, if moved.")] = None,
    asr_model: AsrModel = None,
    true_text: Annotated[
        bool, typer.Option("--true-text", help="Compare transcripts with the true text, not the reference's.")
    ] = False,
    secs_encoder: SecsEncoder = None,
    secs_model: SecsModel = None,
    language: Annotated[str | None, typer.Option(help="Of files, such as en or zh. Default: detected.")] = None,
    speaker_pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Captures the speaker from a file's relative path.")
    ] = None,
    workers: Workers = None,
    address: Address = None,
    device: Device = None,
    gpus: Gpus = None,
) -> None:
    """Score runs on a dataset's test splits, or any system's files, and write the tables."""
    if data and (clean or noisy or language or speaker_pattern):
        raise UserError("--clean, --noisy, --language and --speaker-pattern are for files. A dataset has its own.")
    if not data and (runs or split):
        raise UserError("Runs and --split need --data. To score files, give --clean and --estimate.")
    if not (data or estimate or noisy):
        raise UserError("There is nothing to score. Give --data, or --clean and --estimate.")

    from ...training.evaluation import evaluate as evaluation
    from ...training.evaluation.clips import Folders, Splits
    from ...training.evaluation.metrics import DEFAULT_METRICS, Scoring
    from ..cluster import start_executor
    from ..evaluating import parse_systems, show_results

    chosen = DEFAULT_METRICS if metrics is None else (metrics,)
    models = given(asr_model=asr_model, secs_encoder=secs_encoder, secs_model=secs_model)
    scoring = Scoring(chosen, true_text=true_text, **models)
    sampling = given(solver=solver, guidance=guidance, temperature=temperature)
    sampling |= given(vocoder=vocoder, vocoder_model=vocoder_model)
    systems = parse_systems(runs or (), estimate or (), steps, sampling)
    source: Splits | Folders
    if data:
        source = Splits(data, [name.strip() for own in split or () for name in own.split(",")], max_files, seed)
    else:
        listed = clean or noisy or systems[0].estimates
        assert listed is not None
        source = Folders(clean, noisy, listed, language, speaker_pattern, max_files, seed, true_text)
    encoders = given(semantic=semantic_model, speaker=speaker_model)
    with start_executor(workers, address, device, gpus) as executor:
        results = evaluation.evaluate(executor, source, systems, out, scoring, seed, encoders)
    show_results(results)
