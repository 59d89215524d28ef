"""The demo's steps. All but the first and last are the ordinary commands."""

import os
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ...manifests.audio import read_whole
from ...pipeline.progress import progress_bars
from ...recipes.errors import UserError
from ...recipes.loading import load_recipe
from ...training import ShardLoader
from ...training.metrics import si_sdr_db
from ..building import build_and_report
from ..enhancing import enhance_and_report
from ..output import say, show_table
from ..training import train_and_report
from .corpus import SAMPLE_RATE, write_audio, write_corpus, write_recipe

STEPS = 600
MARKER = ".noisemill-demo"
FOLDERS = ("corpus", "dataset", "run", "noisy", "clean", "enhanced")


def run_demo(out: Path, steps: int | None) -> None:
    if missing := [name for name in ("piper", "pystoi") if find_spec(name) is None]:
        raise UserError(f'The demo needs {missing[0]}. In the checkout, run: pip install ".[demo]"')
    started = time.monotonic()
    _claim(out)
    corpus, dataset, run, noisy, clean, enhanced = (out / name for name in FOLDERS)

    say("1/4 Making a corpus")
    with progress_bars() as progress:
        write_corpus(corpus, progress)
    write_recipe(out / "recipe.yaml", corpus.name)
    say("2/4 Building the dataset")
    build_and_report(load_recipe(out / "recipe.yaml"), dataset, workers=min(os.cpu_count() or 1, 4))
    say("3/4 Training")
    train_and_report("ss-fmse-small", [f"trainer.steps={steps or STEPS}"], dataset, run, device=None)
    say("4/4 Enhancing a voice, noises and rooms that training never heard")
    _unpack_test_split(dataset, noisy, clean)
    enhance_and_report(run, [noisy], enhanced, {}, seed=0, models={}, device=None)

    rows = [[name, *_scores(clean, folder)] for name, folder in (("before", noisy), ("after", enhanced))]
    show_table(["", "STOI", "ESTOI", "SI-SDR (dB)"], rows)
    say(f"Listen:  {noisy}, {enhanced}, {clean}")
    say(f"Recipe:  {out / 'recipe.yaml'}\nDataset: {dataset}\nModel:   {run}")
    say(f"The demo took {time.monotonic() - started:.0f} s.")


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


def _unpack_test_split(dataset: Path, noisy: Path, clean: Path) -> None:
    for batch in ShardLoader(dataset, "test", fields=["noisy", "clean"]):
        for folder, clips in ((noisy, batch.noisy), (clean, batch.clean)):
            assert clips is not None
            for key, clip, length in zip(batch.keys, clips.numpy(), batch.lengths.tolist(), strict=True):
                write_audio(folder / f"{key}.wav", clip[:length])


def _scores(references: Path, estimates: Path) -> list[str]:
    from pystoi import stoi

    scores = []
    for path in sorted(references.iterdir()):
        clean, estimate = (read_whole(str(file), SAMPLE_RATE)[0] for file in (path, estimates / path.name))
        intelligibility = [stoi(clean, estimate, SAMPLE_RATE, extended) for extended in (False, True)]
        scores.append([*intelligibility, si_sdr_db(clean, estimate)])
    means = np.mean(scores, axis=0)
    return [f"{means[0]:.3f}", f"{means[1]:.3f}", f"{means[2]:.1f}"]
