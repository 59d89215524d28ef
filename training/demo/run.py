"""The demo's steps. All but the first are the ordinary commands."""

import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from ...common.devices import DeviceRequest
from ...common.extras import missing
from ...common.full_disks import explains_full_disk
from ...common.limits import default_workers
from ...common.out_folders import FolderKind
from ...common.progress import progress_bars
from ...pipeline.api import BuildOutcome, run_build
from ...recipes.loading import load_recipe
from ..api import evaluate, train
from ..evaluation.results import Results
from ..trainer.loop import TrainingResult
from .corpus import write_corpus, write_recipe

STEPS = 300
MARKER = ".noisemill-demo"
FOLDERS = ("corpus", "dataset", "run", "evaluation")
# These are quick, and install without a C compiler.
METRICS = ("stoi", "estoi", "si_sdr")


@explains_full_disk()
def run_demo(
    out: str | Path = "noisemill-demo",
    steps: int | None = None,
    device: str | None = None,
    gpus: int | None = None,
    *,
    say: Callable[[str], None] = print,
    on_built: Callable[[BuildOutcome], None] = lambda outcome: None,
    on_trained: Callable[[TrainingResult, Path], None] = lambda result, run: None,
) -> Results:
    """Synthesises a corpus, builds it, trains briefly and scores the model. `say` is told of each step."""
    for package in ("piper", "pystoi"):
        if find_spec(package) is None:
            raise missing(package, "demo")
    DeviceRequest.parse(device, gpus).gpus_here()  # Before the corpus takes its minute.
    _claim(out := Path(out))
    workers = min(default_workers(), 4)
    corpus, dataset, run, evaluation = (out / name for name in FOLDERS)

    say("1/4 Making a corpus")
    with progress_bars() as progress:
        write_corpus(corpus, progress)
    write_recipe(out / "recipe.yaml", corpus.name)
    say("2/4 Building the dataset")
    on_built(run_build(load_recipe(out / "recipe.yaml"), dataset, workers, device=device, gpus=gpus))
    say("3/4 Training")
    overrides = [f"trainer.steps={steps or STEPS}"]
    on_trained(train("quick", dataset, run, overrides=overrides, device=device, gpus=gpus), run)
    say("4/4 Enhancing and scoring a voice, noises and rooms that it did not train on")
    named = f"enhanced={run}"
    return evaluate(named, data=dataset, out=evaluation, metrics=METRICS, workers=workers, device=device, gpus=gpus)


def _claim(out: Path) -> None:
    """Starts from an empty folder, or from an earlier demo's, of which only the demo's own files are removed."""
    FolderKind("demo", marker=MARKER).mark(out)
    for name in FOLDERS:
        if (out / name).exists():
            shutil.rmtree(out / name)
    (out / MARKER).write_text(f"Each demo replaces recipe.yaml and these folders: {', '.join(FOLDERS)}\n")
