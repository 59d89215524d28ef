"""A whole build with CAM++ and the default groupings, beside a plain script of Lhotse and funasr.

    python benchmarks/build_speed.py RECIPE CAMPPLUS

RECIPE is built without its semantic encoder, and CAMPPLUS is a folder of weights. Both sides are timed from the start
of their processes, on every core. The script is handed the build's cuts and simulated rooms, and checks nothing. It
mixes each cut three times, embeds those and the target, and writes a sample with webdataset. The exit status is 1 if
the target is missed, or the two do not compute the same embeddings.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import webdataset
from lhotse import CutSet
from plain_script import RATE, flac_members, resampled
from reuse_speed import timed_build
from scipy.signal import fftconvolve
from stock_encoders import CAMPPLUS_TOLERANCE, largest_error, stock_campplus

from noisemill.common.limits import usable_cpus
from noisemill.pipeline.dataset.folder import Dataset, manifest_path

TARGET = 1.5
MIXTURES, SAMPLES_TO_COMPARE = 3, 16
CPU = torch.device("cpu")


def mix_and_embed(
    dataset: Path, manifests: dict[str, list[str]], model: Path, reverb_probability: float, processes: int, process: int
) -> int:
    """One process of the script. Returns the number of samples that it embedded."""
    torch.set_num_threads(1)
    os.chdir(dataset)  # The manifests of simulated rooms have relative paths.
    speech, noises, rooms = (
        resampled(cut for path in manifests[role] for cut in CutSet.from_file(path))
        for role in ("speech", "noise", "rir")
    )
    rirs, rng, embed = (
        [room.load_audio()[0] for room in rooms],
        np.random.default_rng(process),
        stock_campplus(model, CPU),
    )

    def mix(clean: np.ndarray) -> np.ndarray:
        if rng.random() < reverb_probability:
            clean = fftconvolve(clean, rirs[rng.integers(len(rirs))])[: len(clean)]
        cut = noises[rng.integers(len(noises))]
        noise = np.resize(cut.truncate(duration=min(cut.duration, len(clean) / RATE)).load_audio()[0], len(clean))
        noisy = clean + noise * clean.std() / (noise.std() + 1e-9) * 10 ** (-rng.uniform(-5, 20) / 20)
        return (0.9 * noisy / np.abs(noisy).max()).astype(np.float32)

    with webdataset.TarWriter(str(dataset.with_name(f"script-{process}.tar"))) as writer:
        for number, cut in enumerate(cuts := speech[process::processes]):
            clean = cut.load_audio()[0]
            mixtures = [mix(clean) for _ in range(MIXTURES)]
            sample = {"__key__": str(number), "speaker.npy": np.stack(embed([clean, *mixtures]))}
            writer.write(sample | flac_members(mixtures[0], clean))
    return len(cuts)


def timed_script(dataset: Dataset, model: Path) -> tuple[float, int]:
    recipe, manifests = dataset.description.recipe.model_dump(), dict[str, list[str]]()
    for source in recipe["sources"]:
        manifests.setdefault(source["role"], []).append(manifest_path(source["name"], "cuts"))
    processes, started = usable_cpus(), time.perf_counter()
    work: Callable[[int], int] = partial(
        mix_and_embed, Path(str(dataset.folder)), manifests, model, recipe["mix"]["reverb_probability"], processes
    )
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        samples = sum(pool.map(work, range(processes)))
    return time.perf_counter() - started, samples


def measure(recipe: str, model: Path, out: Path) -> bool:
    embeddings = f"embeddings={{semantic: null, speaker: {{encoder: campplus, model: '{model}'}}}}"
    build_s, summary = timed_build(recipe, "--set", embeddings, "--out", out)
    dataset, computed = Dataset(out), summary["computed_embeddings"]["speaker"]
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    script_s, script_samples = timed_script(dataset, model)
    samples = list(islice(dataset.webdataset("train", ["noisy", "speaker"]), SAMPLES_TO_COMPARE))
    expected = stock_campplus(model, CPU)([sample["noisy"] for sample in samples])
    error, index = largest_error([sample["speaker"] for sample in samples], expected), dataset.index()
    print(f"{len(index):,} samples, {index['duration_s'].to_numpy().sum() / 3600:.2f} h, on {usable_cpus()} cores")
    print(f"The build: {build_s:.1f} s, {computed:,} embeddings, within {error:.1e} of funasr's")
    print(f"The script: {script_s:.1f} s, {script_samples * (1 + MIXTURES):,} embeddings")
    print(f"{script_s / build_s:.2f}x (target {TARGET}x)")
    return script_s / build_s >= TARGET and script_samples == len(index) and error <= CAMPPLUS_TOLERANCE["cpu"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("model", metavar="CAMPPLUS", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not measure(arguments.recipe, arguments.model.resolve(), Path(scratch, "dataset")))
