"""Checks a trained one-step run on speech with a wider band than the model's, and as an ONNX file.

    python benchmarks/model_in_use.py RUN SPEECH [--most-files N]

Each folder in SPEECH is a set of clean mono recordings of one rate, above the model's. The exit status is 1 if a target
is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import soundfile
import soxr
import torch
from bare_onnx import run_bare
from quick_quality import report
from scipy.ndimage import maximum_filter1d
from scipy.signal import stft

from noisemill.training import export
from noisemill.training.enhancer import Enhancer

OCTAVES_HZ = 62.5 * 2 ** np.arange(9)  # Their centres.
MOST_CHANGE_DB, LEAST_QUIETER_DB, LEAST_AGREEMENT_DB = 2, 15, 50
NOISE_SLOPES, SNR_DB = {"white": 0, "pink": 0.5}, 10
# A pause lies this far under the clip's loudest frame, and this many frames of 10 ms from any frame that does not.
PAUSE_DB, PAUSE_MARGIN_FRAMES = 40, 10
PADDING_S = 0.5  # Of silence at each end, before the noise is added, since some sets are trimmed tightly.
REPEATS = 5


def powers(audio: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The frequencies, and (bins, frames)."""
    hz, _, spectrum = stft(audio, rate, nperseg=rate // 25, noverlap=rate // 25 - rate // 100)
    return hz, np.abs(spectrum) ** 2


def decibels(after: np.ndarray, before: np.ndarray) -> float:
    return float(10 * np.log10(after.sum() / before.sum()))


def with_noise(clean: np.ndarray, rate: int, slope: float, rng: np.random.Generator) -> np.ndarray:
    hz = np.fft.rfftfreq(len(clean), 1 / rate)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(clean))) / np.maximum(hz, 50) ** slope, len(clean))
    return (clean + noise / noise.std() * clean[clean != 0].std() * 10 ** (-SNR_DB / 20)).astype(np.float32)


def check_band(enhancer: Enhancer, name: str, clips: Sequence[np.ndarray], rate: int) -> Iterator[bool]:
    """Each figure compares energies that are summed over the set, whose clips have one level."""
    hz, rng = powers(clips[0], rate)[0], np.random.default_rng(0)
    before, after = (
        np.sum([powers(clip, rate)[1].sum(axis=1) for clip in side], axis=0)
        for side in (clips, enhancer.enhance_many(clips, rate))
    )
    for centre in OCTAVES_HZ:
        if (octave := (hz >= centre / 2**0.5) & (hz < centre * 2**0.5)).any():
            change_db = decibels(after[octave], before[octave])
            what = f"{name}, clean: octave of {centre:,.0f} Hz, dB"
            yield report(what, change_db, f"within {MOST_CHANGE_DB}", abs(change_db) <= MOST_CHANGE_DB)
    is_top = hz > enhancer.mel_config.sample_rate / 2
    for colour, slope in NOISE_SLOPES.items():
        energies = []
        for clean in (np.pad(clip, round(PADDING_S * rate)) for clip in clips):
            nearby = maximum_filter1d(powers(clean, rate)[1].sum(axis=0), 2 * PAUSE_MARGIN_FRAMES + 1)
            is_pause, noisy = nearby < nearby.max() * 10 ** (-PAUSE_DB / 10), with_noise(clean, rate, slope, rng)
            sides = noisy, enhancer.enhance(noisy, rate)
            energies.append([powers(side, rate)[1][is_top][:, is_pause].sum() for side in sides])
        quieter_db = decibels(*np.transpose(energies))
        what = f"{name}, {colour} noise: top band of pauses, dB down"
        yield report(what, quieter_db, f"at least {LEAST_QUIETER_DB}", quieter_db >= LEAST_QUIETER_DB)


def check_file(run: str, enhancer: Enhancer, speech: np.ndarray) -> Iterator[bool]:
    """On clips of 1 to 12 s. Both sides are loaded already, and have as many threads."""
    rate, rng, threads = enhancer.mel_config.sample_rate, np.random.default_rng(0), torch.get_num_threads()
    lengths = np.linspace(rate, 12 * rate, 14).astype(int)
    cuts = [np.resize(np.roll(speech, rng.integers(len(speech))), length) for length in lengths]
    clips = [with_noise(cut, rate, NOISE_SLOPES["pink"], rng) for cut in cuts]
    with tempfile.TemporaryDirectory() as folder:
        export(run, path := Path(folder, "model.onnx"))
        results, seconds = run_bare(path, clips, threads, REPEATS)
    expected = enhancer.enhance_many(clips, rate)
    least_db = min(
        decibels(wanted**2, (result - wanted) ** 2) for wanted, result in zip(expected, results, strict=True)
    )
    yield report(
        "ONNX: least agreement, dB", least_db, f"at least {LEAST_AGREEMENT_DB}", least_db >= LEAST_AGREEMENT_DB
    )
    torch_seconds = np.array(
        [min(repeat(partial(enhancer.enhance, clip, rate), number=1, repeat=REPEATS)) for clip in clips]
    )
    speeds = [lengths.sum() / rate / times.sum() for times in (seconds, torch_seconds)]
    print(f"On {threads} thread(s), ONNX runs at {speeds[0]:.0f}x real time, and enhance at {speeds[1]:.0f}x.")
    least = (torch_seconds / seconds).min()
    yield report("ONNX: speed over enhance's, on its worst clip", least, "at least 1", least >= 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("speech", type=Path)
    parser.add_argument("--most-files", type=int, help="of each set, spread evenly over it")
    arguments = parser.parse_args()
    enhancer, speech = Enhancer(arguments.run, "cpu"), []
    met: list[bool] = []
    for folder in sorted(filter(Path.is_dir, arguments.speech.iterdir())):
        files = sorted(path for path in folder.rglob("*") if path.suffix in (".flac", ".wav"))
        files = files[:: -(-len(files) // (arguments.most_files or len(files)))]
        (rate,) = {soundfile.info(file).samplerate for file in files}
        clips = [0.05 * audio / audio.std() for audio in (soundfile.read(file, dtype="float32")[0] for file in files)]
        met += check_band(enhancer, folder.name, clips, rate)
        speech.append(soxr.resample(np.concatenate(clips), rate, enhancer.mel_config.sample_rate))
    met += check_file(arguments.run, enhancer, np.concatenate(speech))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
