"""The peak memory of `noisemill enhance` on an hour-long file, beside that on a six-minute one.

    python benchmarks/long_recording.py [RUN]

Without RUN, the model is ss-fmse-small with random weights and its two whisper-tiny encoders. The files are 48 kHz
noise, and the solver takes one step, since neither changes the memory. The exit status is 1 if the ratio is over 1.5.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

RATE = 48000
MINUTES = (6, 60)
MOST_RATIO = 1.5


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
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?")
    run = parser.parse_args().run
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
