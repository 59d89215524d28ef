"""Scans speech in each common format, then ten times as many files, then files ten times as long.

    python benchmarks/scanning_scale.py [FORMAT...]

A scan hashes, checks, decodes, cuts and fingerprints. Each runs in a process of its own, on generated speech. Times are
CPU times, and memory is the peak's growth during the scan. The exit status is 1 if either grows over twelvefold.
"""

import argparse
import io
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from plain_corpus import RATE, mixing_recipe

from noisemill.common.mapping import map_here
from noisemill.manifests.audio.streams import BLOCK_FRAMES
from noisemill.manifests.scan import scan_listings
from noisemill.recipes.corpora.base import Workspace

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from encoded import ENCODINGS, encode

FORMATS = ("wav", "flac", "mp3", "vorbis", "opus", "m4a", "webm", "wma")
FILES, SECONDS = 6, 30
JOBS = {"more files": (10 * FILES, SECONDS), "longer files": (FILES, 10 * SECONDS)}
MOST_GROWTH = 12
# The allocator takes memory in steps of about this size, so a smaller growth says nothing.
LEAST_MEGABYTES = 8


def encoded_speech(name: str, seconds: int) -> bytes:
    rate = RATE if name == "vorbis" else ENCODINGS[name][2]
    bursts = np.sin(2 * np.pi * 1.7 / rate * np.arange(seconds * rate)) ** 4
    audio = 0.1 * bursts * np.random.default_rng(0).standard_normal(len(bursts))
    if name != "vorbis":
        return encode(audio, *ENCODINGS[name])
    with soundfile.SoundFile(data := io.BytesIO(), "w", rate, 1, format="OGG") as file:  # PyAV has no libvorbis.
        for start in range(0, len(audio), BLOCK_FRAMES):
            file.write(audio[start : start + BLOCK_FRAMES])
    return data.getvalue()


def write_files(root: Path, data: bytes, count: int) -> Path:
    (folder := root / "speech/speaker").mkdir(parents=True)
    for number in range(count):
        (folder / f"{number}.audio").write_bytes(data)
    return root


def scanned_seconds(root: Path) -> float:
    recipe = mixing_recipe(root)
    source = recipe.sources[0]
    [scanned] = scan_listings([(source, source.listing(Workspace(0, RATE, root, map_here)))], recipe, map_here, {})
    return sum(clip.duration_s for clip in scanned.clips)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(warm_up: Path, root: Path) -> tuple[float, float, float]:
    """The seconds of audio, the seconds taken, and the megabytes."""
    scanned_seconds(warm_up)
    megabytes, started = peak_megabytes(), time.process_time()
    return scanned_seconds(root), time.process_time() - started, peak_megabytes() - megabytes


def compare(name: str, work: Path, pool: ProcessPoolExecutor) -> bool:
    files = {seconds: encoded_speech(name, seconds) for seconds in (2, SECONDS, 10 * SECONDS)}
    warm_up = write_files(work / "warm-up", files[2], 1)

    def run(label: str, count: int, seconds: int) -> tuple[float, float]:
        audio_s, taken_s, megabytes = pool.submit(
            measure, warm_up, write_files(work / label, files[seconds], count)
        ).result()
        if abs(audio_s / (count * seconds) - 1) > 0.01:
            sys.exit(f"{name}: the scan found {audio_s:.0f} of {count * seconds} seconds.")
        return taken_s, megabytes

    usual_s, usual_megabytes = run("usual", FILES, SECONDS)
    print(f"{name:6} {FILES * SECONDS / usual_s:5,.0f}x real time, {usual_megabytes:3.0f} MB", end="")
    holds = True
    for label, job in JOBS.items():
        taken_s, megabytes = run(label, *job)
        print(f" | {label}: {taken_s / usual_s:4.1f}x the time, {megabytes:3.0f} MB", end="")
        holds &= max(taken_s / usual_s, megabytes / max(usual_megabytes, LEAST_MEGABYTES)) <= MOST_GROWTH
    print("" if holds else " | MISSED", flush=True)
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=FORMATS, metavar="FORMAT")
    formats, results = parser.parse_args().formats, []
    # Not from this process, since a child's peak starts at its parent's size.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["noisemill.manifests.scan"])
    print(f"The usual input is {FILES} files of {SECONDS} s.")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in formats:
            with tempfile.TemporaryDirectory() as work:
                results.append(compare(name, Path(work), pool))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
