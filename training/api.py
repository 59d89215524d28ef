"""What each command on models does, as one call. Arguments are named after the command's options.

A mistake or a full disk raises UserError. A call may start and stop Ray, which must not be running in this process.
`trust` names the classes of other packages, each as `module:Class`, that a run's own files may have imported.
`progress=False` hides the progress bars. A run, a folder or a file may be an fsspec URL, as a string. Each call imports
its machinery when it runs, since torch and Ray are slow to import.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.devices import DeviceRequest
from ..common.errors import UserError
from ..common.files import Location, locate, without_credentials
from ..common.full_disks import explains_full_disk
from ..common.out_folders import check_writable, refuse_url
from ..common.progress import progress_bars
from ..pipeline.api import listed
from ..pipeline.dataset.folder import Dataset

if TYPE_CHECKING:
    from ..pipeline.dataset.provenance.verdicts import Verdict
    from ..pipeline.executor.ray_executor import Executor
    from .evaluation.results import Results
    from .exporting.export import ExportedModel
    from .trainer.checkpoint import RunInfo
    from .trainer.loop import TrainingResult

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class EnhancedFiles:
    outputs: dict[Location, Location]  # By input, whether or not it failed.
    failures: list[str]  # Each names its file and the cause.
    notes: list[str]


@explains_full_disk()
def train(
    config: str | Path,
    data: Paths | Mapping[Any, float],
    out: str | Path,
    *,
    overrides: Sequence[str] = (),
    device: str | None = None,
    gpus: int | None = None,
    workers: int | None = None,
    address: str | None = None,
    init_from: str | Path | None = None,
    cache_dir: str | Path | None = None,
    cache_gb: float = 10,
    models: Mapping[str, str] | None = None,
    trust: str | Sequence[str] = (),
    progress: bool = True,
) -> "TrainingResult":
    """Trains a model on a dataset's train split, or continues the run in `out`. `config` is a file or a name.

    Several datasets are blended. As a mapping, they come with their `data.weights`.
    """
    from .models.vocoders import VOCODERS
    from .ranks import is_main
    from .trainer import loop
    from .trainer.config import load_config
    from .trainer.job import Job
    from .trainer.ray_training import train_on_ray

    request = DeviceRequest.parse(device, gpus)
    if workers and gpus and workers != gpus:
        raise UserError(f"--workers {workers} and --gpus {gpus}: each worker takes one GPU. Leave one out.")
    if gpus and (address or gpus > 1):
        workers = gpus
    if address and not workers:
        raise UserError("--address needs --workers or --gpus: the number of processes to train on.")
    if not (folders := listed(data)):
        raise UserError("data is empty. Give a finished dataset to train on.")
    if isinstance(data, Mapping):
        overrides = [*overrides, f"data.weights=[{', '.join(map(str, data.values()))}]"]
    loaded = load_config(config, overrides)
    VOCODERS.find(loaded.sampling.vocoder)  # A misspelt one shows now, and not after days of training.
    options: dict[str, Any] = {"init_from": _location(init_from), "cache_gb": cache_gb}
    options |= {"cache_dir": Path(cache_dir) if cache_dir else None}
    options |= {"more_data": tuple(folders[1:]), "models": models or {}, "trust": tuple(listed(trust))}
    with progress_bars(shown=progress and is_main()) as bars:
        if workers:
            return train_on_ray(Job(loaded, folders[0], locate(out), **options), workers, request, address, bars)
        return loop.train(loaded, folders[0], locate(out), request.device_here(), bars, **options)


@explains_full_disk("The finished files are kept.")
def enhance(
    run: str | Path,
    inputs: Paths,
    out: str | Path,
    *,
    seed: int = 0,
    enrolment: str | Path | None = None,
    models: Mapping[str, str] | None = None,
    trust: str | Sequence[str] = (),
    device: str | None = None,
    gpus: int | None = None,
    say: Callable[[str], None] = print,
    progress: bool = True,
    **sampling: Any,
) -> EnhancedFiles:
    """Enhances files, or folders of them. One that fails does not stop the others, and is in the result's `failures`.

    `enrolment`, `models` and `sampling` are as for `Enhancer`. `say` is told if the run is unfinished.
    """
    from .enhancer.enrolment import NEEDS_ENROLMENT
    from .enhancer.files import enhance_files, pair_outputs
    from .enhancer.input_folders import note_others
    from .enhancer.provenance import record_maker
    from .enhancer.transcripts import carry_transcripts, transcripts_to_carry
    from .enhancer.waveforms import Enhancer
    from .trainer.checkpoint import RunInfo, read_header, weights_file

    model, folder, given = locate(run), locate(out), list(map(locate, listed(inputs)))
    chosen_device, options = str(DeviceRequest.parse(device, gpus).device_here()), {**sampling, "trust": listed(trust)}
    outputs, info = pair_outputs(given, folder), read_header(weights_file(model), RunInfo)
    transcripts_to_carry(given, folder)  # So that a clash shows before the work.
    if enrolment is not None:
        options["enrolment"] = locate(enrolment).absolute()
    elif info.config.model.is_personal:
        raise UserError(NEEDS_ENROLMENT)
    check_writable(folder)
    _say_if_unfinished(model, info, say)
    if gpus and gpus > 1:
        from ..pipeline.executor.ray_executor import open_executor
        from .enhancer.several_gpus import FileEnhancer

        with open_executor(None, None, progress_bars(shown=progress), device, gpus) as executor:
            failures = FileEnhancer(model, folder, seed, models or {}, options).enhance(outputs, executor)
    else:
        enhancer = Enhancer(model, chosen_device, models, **options)
        with progress_bars(shown=progress) as bars:
            failures = enhance_files(enhancer, outputs, folder, seed, bars)
    failed = {file for file in outputs for failure in failures if failure.startswith(f"{without_credentials(file)}: ")}
    made = [output for file, output in outputs.items() if file not in failed]
    carry_transcripts(given, folder)
    record_maker(folder, made, weights_file(model), info.groups_sha256)
    return EnhancedFiles(outputs, failures, [note for path in given if path.is_dir() and (note := note_others(path))])


@explains_full_disk("Nothing was exported.")
def export(
    run: str | Path,
    out: str | Path,
    *,
    enrolment: str | Path | None = None,
    models: Mapping[str, str] | None = None,
    trust: str | Sequence[str] = (),
    say: Callable[[str], None] = print,
    **sampling: Any,
) -> "ExportedModel":
    """Writes a one-step model as an ONNX file. `enrolment`, `models` and `sampling` are as for `Enhancer`."""
    from .exporting.export import export_model
    from .trainer import checkpoint

    info = checkpoint.read_header(checkpoint.weights_file(model := locate(run)), checkpoint.RunInfo)
    _say_if_unfinished(model, info, say)
    return export_model(model, info, locate(out), _location(enrolment), models or {}, listed(trust), sampling)


@explains_full_disk("What has been measured is kept.")
def evaluate(
    runs: Paths = (),
    *,
    out: str | Path,
    data: str | Path | None = None,
    splits: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    clean: str | Path | None = None,
    noisy: str | Path | None = None,
    estimates: Paths = (),
    trained_on: Paths = (),
    metrics: str | Sequence[str] | None = None,
    max_files: int | None = None,
    seed: int = 0,
    steps: int | str | Sequence[int] | None = None,
    models: Mapping[str, str] | None = None,
    trust: str | Sequence[str] = (),
    asr_model: str | None = None,
    true_text: bool = False,
    secs_encoder: str | None = None,
    secs_model: str | None = None,
    speechbert_model: str | None = None,
    phoneme_model: str | None = None,
    language: str | None = None,
    speaker_pattern: str | None = None,
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    gpus: int | None = None,
    progress: bool = True,
    **sampling: Any,
) -> "Results":
    """Scores runs on a dataset's test splits, or any system's files, and writes the tables.

    Each of `runs` and `estimates` is PATH or NAME=PATH, and each of `trained_on` is NAME=PATH. `models` and `sampling`
    are as for `Enhancer`.
    """
    given_runs, folders = list(map(str, listed(runs))), list(map(str, listed(estimates)))
    if data and (clean or noisy or language or speaker_pattern):
        raise UserError("--clean, --noisy, --language and --speaker-pattern are for files. A dataset has its own.")
    if not data and (runs or splits):
        raise UserError("Runs and --split need --data. To score files, give --clean and --estimate.")
    if by and not data:
        raise UserError("--by needs --data, since only a dataset has columns.")
    if not (data or estimates or noisy):
        raise UserError("There is nothing to score. Give --data, or --clean and --estimate.")

    from ..pipeline.executor.ray_executor import open_executor
    from .evaluation import evaluate as evaluation
    from .evaluation.inputs.clips import Folders, Splits
    from .evaluation.metrics import DEFAULT_METRICS, Scoring
    from .evaluation.systems.naming import parse_systems, with_training_data

    chosen = DEFAULT_METRICS if metrics is None else tuple(listed(metrics))
    metric_models = {"asr_model": asr_model, "secs_encoder": secs_encoder, "secs_model": secs_model}
    metric_models |= {"speechbert_model": speechbert_model, "phoneme_model": phoneme_model}
    scoring = Scoring(
        chosen, true_text=true_text, **{key: model for key, model in metric_models.items() if model is not None}
    )
    counts = None if steps is None else ",".join(map(str, [steps] if isinstance(steps, int | str) else steps))
    systems = [
        replace(system, models=models or {}, trust=tuple(listed(trust)))
        for system in parse_systems(given_runs, folders, counts, sampling)
    ]
    systems = with_training_data(systems, list(map(str, listed(trained_on))))
    source: Splits | Folders
    if data:
        names = [name.strip() for given in listed(splits) for name in given.split(",")]
        source = Splits(data, names, max_files, seed, listed(by))
    else:
        files = _location(clean or noisy or systems[0].estimates)
        assert files is not None
        source = Folders(
            _location(clean), _location(noisy), files, language, speaker_pattern, max_files, seed, true_text
        )
    with open_executor(workers, address, progress_bars(shown=progress), device, gpus) as executor:
        return evaluation.evaluate(executor, source, systems, locate(out), scoring, seed)


@explains_full_disk()
def check(trained: str | Path, held_out: str | Path, *, workers: int | None = None, progress: bool = True) -> "Verdict":
    """Whether what is held out was trained on. Each is a dataset, a run, a recipe or a folder of audio.

    The result's `answer` is leak, doubt or none. Only a recipe's sources and a folder's files are read, and no shard.
    """
    from ..pipeline.dataset.provenance.leaks import find_leaks
    from .evaluation.checks.opening import open_holdings

    @cache
    def executor() -> "Executor":
        from ..pipeline.executor.ray_executor import open_executor

        return stack.enter_context(open_executor(workers, None, progress_bars(shown=progress)))

    with ExitStack() as stack:
        sides = open_holdings({"trained": trained, "held-out": held_out}, executor)
    if not (verdict := find_leaks(sides["trained"], *sides["held-out"])).answer:
        raise UserError(f"{held_out} holds nothing out. Give the dataset or the files that a model is to be scored on.")
    return verdict


@explains_full_disk("What the runs have saved is kept.")
def sweep(
    file: str | Path,
    data: Paths,
    out: str | Path,
    *,
    test_data: str | Path | None = None,
    splits: str | Sequence[str] = (),
    overrides: Sequence[str] = (),
    trust: str | Sequence[str] = (),
    dry_run: bool = False,
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    gpus: int | None = None,
    say: Callable[[str], None] = print,
    progress: bool = True,
) -> "Results | None":
    """Trains and scores a grid of configs and seeds. `say` is given the list of runs, after which a dry run ends."""
    from ..pipeline.dataset.provenance.recordings import holdings_of
    from ..pipeline.executor.ray_executor import open_executor
    from .evaluation import evaluate as evaluation
    from .evaluation.checks.leakage import check_training_data
    from .evaluation.inputs.clips import Splits
    from .evaluation.systems.naming import System
    from .sweeps.grid import load_experiment
    from .sweeps.runs import check_classes, plan_jobs, train_all
    from .trainer.job import Job

    folders, root, trusted = list(map(str, listed(data))), locate(out), tuple(listed(trust))
    tests = Splits(test_data or folders[0], listed(splits))
    refuse_url(root)
    experiment = load_experiment(file, overrides)
    trials = list(zip(experiment.trials, plan_jobs(experiment.trials, folders, root / "runs", trusted), strict=True))
    systems = [System(trial.system, job.run, asdict(trial.config.sampling), trust=trusted) for trial, job in trials]
    jobs: dict[str, Job] = {}
    for trial, job in trials:
        if all(job.run != other.run for other in jobs.values()):
            jobs[trial.label] = job
    experiment.scoring.check()
    check_classes([job for _, job in trials])
    for folder in {folder for job in jobs.values() for folder in job.folders}:
        for note in check_training_data(folder, [holdings_of(Dataset(folder))], tests):
            say(without_credentials(note))
    for trial, job in trials:
        say(f"{trial.label}: {without_credentials(root / 'runs' / job.run.name)}")
    say(f"Runs to train: {len(jobs):,}. To score on: {', '.join(tests.chosen)} of {without_credentials(tests.data)}.")
    if dry_run:
        return None
    with open_executor(workers, address, progress_bars(shown=progress), device, gpus) as executor:
        evaluation.prepare(executor, tests, scores := root / "scores" / experiment.name, experiment.scoring)
        train_all(jobs, executor)
        return evaluation.evaluate(executor, tests, systems, scores, experiment.scoring)


def _say_if_unfinished(run: Location, info: "RunInfo", say: Callable[[str], None]) -> None:
    if info.step < info.total_steps:
        name = without_credentials(run)
        say(f"{name} is unfinished: these are its weights at step {info.step:,} of {info.total_steps:,}.")


def _location(given: str | Location | None) -> Location | None:
    return locate(given) if given else None
