"""Times copy detection on some audio and on ten times as much, and checks that it joins just the planted copies.

    python benchmarks/copy_detection.py [--minutes 20] [--index-hours 1000]

The audio is generated: voices and coloured noises, one in twenty with a cropped, resampled and inverted copy. Times
are CPU times on one core. The exit status is 1 if ten times the audio takes over twelve times as long.
--index-hours also runs the index alone on that many hours of random peaks, for its time and memory at scale.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import lfilter

from noisemill.manifests.audio.resampling import resample
from noisemill.manifests.clips import Clip
from noisemill.manifests.duplicates import fingerprints
from noisemill.manifests.duplicates.copies import find_copies, sound_the_same
from noisemill.manifests.duplicates.fingerprint_index import match_peaks

RATE = 16000
FILE_S = 10
FILES_PER_COPY = 20
MAX_RATIO = 12
PEAKS_PER_FILE = 190


def make_audio(rng: np.random.Generator) -> np.ndarray:
    audio = lfilter([1], [1, -rng.uniform(0, 0.95)], rng.normal(size=FILE_S * RATE))
    if rng.random() < 0.7:
        pitch_hz, loudness = (
            np.interp(np.linspace(0, 39, len(audio)), np.arange(40), rng.uniform(*limits, 40))
            for limits in ((100, 220), (0, 1))
        )
        audio = loudness**2 * (np.cumsum(pitch_hz / RATE) % 1 - 0.5) + 0.005 * audio
    return (0.5 * audio / np.abs(audio).max()).astype(np.float32)


class WavFile(NamedTuple):
    path: Path

    def read(self, start: int, num_samples: int) -> np.ndarray:
        return soundfile.read(self.path, num_samples, start, dtype="float32")[0]


def measure(num_files: int, folder: Path) -> tuple[float, float]:
    """Seconds to fingerprint, and to look up and confirm."""
    rng = np.random.default_rng(num_files)
    clips: list[Clip] = []
    prints, planted, fingerprint_s = [], [], 0.0
    for number in range(num_files):
        versions = [make_audio(rng)]
        if number % FILES_PER_COPY == 0:
            crop = versions[0][rng.integers(6 * RATE) :][: 3 * RATE]
            versions.append(-0.5 * resample(resample(crop, RATE, 8000), 8000, RATE))
            planted.append((len(clips), len(clips) + 1))
        for audio in versions:
            name = f"{len(clips)}.wav"
            soundfile.write(folder / name, audio, RATE)
            clips.append(
                Clip(
                    "made",
                    name,
                    0,
                    name,
                    str(folder / name),
                    name,
                    0,
                    RATE,
                    0,
                    len(audio),
                    audio=WavFile(folder / name),
                )
            )
            started = time.process_time()
            prints.append(fingerprints.fingerprint(audio, RATE, is_rir=False))
            fingerprint_s += time.process_time() - started
    started = time.process_time()
    copies = find_copies(clips, prints, False, lambda moments: list(map(sound_the_same, moments)))
    if copies != planted:
        sys.exit(
            f"Missed {sorted(set(planted) - set(copies))}, and wrongly joined {sorted(set(copies) - set(planted))}."
        )
    return fingerprint_s, time.process_time() - started


def measure_index(hours: float) -> None:
    rng = np.random.default_rng(0)
    prints = []
    for _ in range(round(hours * 3600 / FILE_S)):
        ticks = rng.integers(round(FILE_S / fingerprints.TICK_S), size=PEAKS_PER_FILE)
        bins = rng.integers(fingerprints.HIGHEST_BIN - fingerprints.LOWEST_BIN, size=PEAKS_PER_FILE)
        prints.append(np.sort(ticks << fingerprints.BIN_BITS | bins).astype(fingerprints.PEAK).tobytes())
    started = time.process_time()
    matches = match_peaks(prints, np.arange(len(prints)))
    print(
        f"Index of {hours:g} h: {time.process_time() - started:.0f} s, {len(matches)} chance matches left to refute, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB for the whole process."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20, help="of audio in the smaller run")
    parser.add_argument("--index-hours", type=float)
    arguments = parser.parse_args()
    num_files, totals_s = round(arguments.minutes * 60 / FILE_S), []
    with tempfile.TemporaryDirectory() as folder:
        measure(2, Path(folder))  # Warms up.
        for count in (num_files, 10 * num_files):
            fingerprint_s, look_up_s = measure(count, Path(folder))
            totals_s.append(fingerprint_s + look_up_s)
            print(
                f"{count * FILE_S / 60:5.0f} min: fingerprints {fingerprint_s:.2f} s "
                f"({count * FILE_S / fingerprint_s:.0f}x real time), look-up {look_up_s:.2f} s"
            )
    print(f"Ten times the audio takes {totals_s[1] / totals_s[0]:.1f} times as long.")
    if arguments.index_hours:
        measure_index(arguments.index_hours)
    if totals_s[1] > MAX_RATIO * totals_s[0]:
        sys.exit(f"That is over {MAX_RATIO}.")


if __name__ == "__main__":
    main()
