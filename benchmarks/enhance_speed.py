"""Times `noisemill enhance` on two cores, start-up included: on a folder of short files, and on them joined as one.

    python benchmarks/enhance_speed.py RUN AUDIO [--repeats 3]

Start-up takes a few seconds, so give AUDIO some ten minutes of files. The exit status is 1 if the median of either
case is under 50 times real time.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile

from noisemill.manifests.audio.decoding import AudioReader
from noisemill.manifests.audio.reading import read_whole
from noisemill.recipes.corpora.folder import audio_files

CORES = 2
MIN_TIMES_REAL_TIME = 50


def join(files: list[Path], joined: Path) -> float:
    """At the first file's rate. Returns the seconds."""
    with AudioReader(files[0]) as reader:
        rate = reader.sample_rate
    with soundfile.SoundFile(joined, "w", rate, 1, "PCM_16") as target:
        for file in files:
            target.write(read_whole(str(file), rate)[0])
        return target.frames / rate


def seconds_to_enhance(run: Path, audio: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("noisemill"), "enhance", run, audio, "--out", out, "--device", "cpu"]
        started = time.monotonic()
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if result.returncode:
            sys.exit(result.stderr)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not (files := audio_files(arguments.audio)):
        sys.exit(f"{arguments.audio} holds no audio file.")
    os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["OMP_NUM_THREADS"] = str(len(cores))
    speeds = []
    with tempfile.TemporaryDirectory() as scratch:
        audio_seconds = join(files, joined := Path(scratch, "joined.flac"))
        print(f"{audio_seconds:,.0f} s of audio on {len(cores)} core(s), median of {arguments.repeats}:")
        for name, audio in ((f"{len(files):,} files", arguments.audio), ("one file", joined)):
            seconds = statistics.median(seconds_to_enhance(arguments.run, audio) for _ in range(arguments.repeats))
            speeds.append(audio_seconds / seconds)
            print(f"{name:>12}: {seconds:5.1f} s, {speeds[-1]:4.0f} times real time")
    if min(speeds) < MIN_TIMES_REAL_TIME:
        sys.exit(f"Below the target of {MIN_TIMES_REAL_TIME} times real time.")


if __name__ == "__main__":
    main()
