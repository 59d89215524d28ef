"""The demo's steps. All but the first are the ordinary commands."""

import os
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

from ...pipeline.devices import DeviceRequest
from ...pipeline.limits import default_workers
from ...pipeline.progress import progress_bars
from ...recipes.errors import UserError
from ...recipes.extras import missing
from ...recipes.loading import load_recipe
from ...training.evaluation.clips import Splits
from ...training.evaluation.evaluate import evaluate
from ...training.evaluation.metrics import Scoring
from ...training.evaluation.systems import System
from ..building import build_and_report
from ..cluster import start_executor
from ..evaluating import show_results
from ..output import say
from ..training import train_and_report
from .corpus import write_corpus, write_recipe

STEPS = 600
MARKER = ".noisemill-demo"
FOLDERS = ("corpus", "dataset", "run", "evaluation")
# These are quick, and install without a C compiler.
SCORING = Scoring(("stoi", "estoi", "si_sdr"))


def run_demo(out: Path, steps: int | None, device: str | None = None, gpus: int | None = None) -> None:
    for package in ("piper", "pystoi"):
        if find_spec(package) is None:
            raise missing(package, "demo")
    DeviceRequest.parse(device, gpus).gpus_here()  # Before the corpus takes its minute.
    started = time.monotonic()
    _claim(out)
    workers = min(default_workers(), 4)
    corpus, dataset, run, evaluation = (out / name for name in FOLDERS)

    say("1/4 Making a corpus")
    with progress_bars() as progress:
        write_corpus(corpus, progress)
    write_recipe(out / "recipe.yaml", corpus.name)
    say("2/4 Building the dataset")
    build_and_report(load_recipe(out / "recipe.yaml"), dataset, workers, device=device, gpus=gpus)
    say("3/4 Training")
    train_and_report("ss-fmse-small", [f"trainer.steps={steps or STEPS}"], dataset, run, device, gpus=gpus)
    say("4/4 Enhancing and scoring a voice, noises and rooms that training never heard")
    with start_executor(workers, None, device, gpus) as executor:
        results = evaluate(executor, Splits(dataset), [System("enhanced", run)], evaluation, SCORING)

    say(f"The demo took {time.monotonic() - started:.0f} s.")
    say(f"Recipe:  {out / 'recipe.yaml'}\nDataset: {dataset}\nModel:   {run}")
    for name, path in results.examples[0].audio.items():
        say(f"Listen:  {os.path.relpath(path)} ({name})")
    show_results(results)


def _claim(out: Path) -> None:
    """Starts from an empty folder, or from an earlier demo's, of which only the demo's own files are removed."""
    marker = out / MARKER
    if marker.exists():
        for name in FOLDERS:
            if (out / name).exists():
                shutil.rmtree(out / name)
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} holds other files. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    marker.write_text(f"Each demo replaces recipe.yaml and these folders: {', '.join(FOLDERS)}\n")
