"""The peak memory of `noisemill enhance`, or of the scan, on a long file and on one a tenth as long.

    python benchmarks/long_recording.py [RUN]
    python benchmarks/long_recording.py --scan [MINUTES]

Enhancing takes an hour of 48 kHz noise, in one step of the solver, since neither changes the memory. Without RUN, the
model is ss-fmse-small with random weights and its two whisper-tiny encoders. The exit status is 1 if the ratio is over
1.5.

The scan takes three hours of 48 kHz stereo FLAC as speech, as noise and as a table's parts, each in a process of its
own. The exit status is 1 if one needs over 500 MB, or over twelve times the CPU time of the shorter file.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

from noisemill.manifests.audio.probe import ProbeSettings
from noisemill.manifests.probing import probe_recording
from noisemill.recipes.corpora.base import Part, SourceFile
from noisemill.recipes.schema import Mix

RATE = 48000
MINUTES = (6, 60)
MOST_RATIO = 1.5
SCAN_RATE, PART_SECONDS, MOST_SCAN_MEGABYTES, MOST_SCAN_GROWTH = 16000, 10, 500, 12
RSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def write_random_run(run: Path) -> None:
    import torch

    from noisemill.pipeline.encoders.whisper import Whisper, WhisperStats
    from noisemill.training.trainer.checkpoint import RunInfo, save_checkpoint
    from noisemill.training.trainer.config import load_config

    torch.manual_seed(0)
    kinds = {"semantic": Whisper, "speaker": WhisperStats}
    encoders = {kind: encoder("openai/whisper-tiny").identity() for kind, encoder in kinds.items()}
    info = RunInfo(load_config("ss-fmse-small"), encoders, (-35, -15), 12, {}, step=1, total_steps=1)
    save_checkpoint(run, info.new_model(), info)


def peak_megabytes(run: Path, minutes: int, folder: Path) -> float:
    path, rng = folder / f"{minutes}.wav", np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for _ in range(60 * minutes):
            file.write(0.05 * rng.standard_normal(RATE))
    program = Path(sys.executable).with_name("noisemill")
    command = [str(part) for part in (program, "enhance", run, path, "--out", folder / "out", "--steps=1")]
    _, status, usage = os.wait4(os.posix_spawn(program, command, os.environ), 0)
    if status or soundfile.info(folder / "out" / path.name).frames != 60 * minutes * RATE:
        sys.exit(f"The {minutes}-minute file was not enhanced whole.")
    return usage.ru_maxrss / RSS_PER_MEGABYTE


def write_talk(path: Path, minutes: int) -> None:
    """Bursts that change channel with each part, so that the parts need both."""
    rng, bursts = np.random.default_rng(0), np.sin(2 * np.pi * 1.7 / RATE * np.arange(PART_SECONDS * RATE)) ** 4
    with soundfile.SoundFile(path, "w", RATE, 2, "PCM_16") as file:
        for turn in range(60 * minutes // PART_SECONDS):
            audio = 1e-3 * rng.standard_normal((len(bursts), 2), np.float32)
            audio[:, turn % 2] *= 1 + 100 * bursts
            file.write(audio)


def scan(path: Path, minutes: int, kind: str) -> tuple[float, float]:
    """The CPU seconds, and the whole process's peak in megabytes."""
    parts = [Part.at(start, PART_SECONDS, None) for start in range(0, 60 * minutes, PART_SECONDS)]
    listed = [SourceFile(str(path), path.name, "anna", part=part) for part in (parts if kind == "parts" else [None])]
    settings = ProbeSettings("noise" if kind == "noise" else "speech", SCAN_RATE, (Mix().limits(SCAN_RATE),), True)
    started = time.process_time()
    with path.open("rb") as file:
        probes = [probed.probe for probed, _ in probe_recording(file, None, listed, settings)]
    if sum(probe.num_samples for probe in probes if not isinstance(probe, str)) != 60 * minutes * SCAN_RATE:
        sys.exit(f"The {minutes}-minute file was not scanned whole as {kind}.")
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_PER_MEGABYTE


def scan_holds(minutes: int) -> bool:
    holds = True
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        files = {Path(scratch, f"{length}.flac"): length for length in (minutes // 10, minutes)}
        list(pool.map(write_talk, files, files.values()))
        for kind in ("speech", "noise", "parts"):
            (short_s, short_mb), (long_s, long_mb) = (pool.submit(scan, *file, kind).result() for file in files.items())
            print(f"{kind:6} a tenth: {short_s:.1f} s, {short_mb:.0f} MB | whole: {long_s:.1f} s, {long_mb:.0f} MB")
            holds &= long_mb <= MOST_SCAN_MEGABYTES and long_s <= MOST_SCAN_GROWTH * short_s
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?")
    parser.add_argument("--scan", type=int, nargs="?", const=180, choices=range(10, 6000, 10), metavar="MINUTES")
    arguments = parser.parse_args()
    if arguments.scan:
        sys.exit(not scan_holds(arguments.scan))
    run = arguments.run
    with tempfile.TemporaryDirectory() as scratch:
        if run is None:
            # In another process, since a child's peak starts at its parent's size.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_random_run, run := Path(scratch, "run")).result()
        short, long = (peak_megabytes(run, minutes, Path(scratch)) for minutes in MINUTES)
    print(f"\nPeak memory: {short:.0f} MB for 6 minutes, {long:.0f} MB for 60. The ratio is {long / short:.2f}.")
    if long > MOST_RATIO * short:
        sys.exit(f"That is over {MOST_RATIO}.")


if __name__ == "__main__":
    main()
