"""What one would write without noisemill: Lhotse reads, NumPy mixes and webdataset writes. It checks nothing.

python benchmarks/plain_script.py CORPUS OUT PROCESSES

CORPUS holds speech/, noise/ and rir/, as FLAC. It prints the seconds of speech that it wrote.
"""

import io
import multiprocessing
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
import webdataset
from lhotse import MonoCut, Recording
from scipy.signal import fftconvolve

RATE, REVERB_PROBABILITY = 16000, 0.4


class Mixer:
    def __init__(
        self, noises: Sequence[MonoCut], rooms: Sequence[MonoCut], reverb_probability: float, seed: int
    ) -> None:
        self.noises, self.rirs = noises, [room.load_audio()[0] for room in rooms]
        self.reverb_probability, self.rng = reverb_probability, np.random.default_rng(seed)

    def __call__(self, clean: np.ndarray) -> np.ndarray:
        rng = self.rng
        if rng.random() < self.reverb_probability:
            clean = fftconvolve(clean, self.rirs[rng.integers(len(self.rirs))])[: len(clean)]
        cut = self.noises[rng.integers(len(self.noises))]
        noise = np.resize(cut.truncate(duration=min(cut.duration, len(clean) / RATE)).load_audio()[0], len(clean))
        noisy = clean + noise * clean.std() / (noise.std() + 1e-9) * 10 ** (-rng.uniform(-5, 20) / 20)
        return (0.9 * noisy / np.abs(noisy).max()).astype(np.float32)


def resampled(cuts: Iterable[MonoCut]) -> list[MonoCut]:
    return [cut if cut.sampling_rate == RATE else cut.resample(RATE) for cut in cuts]


def flac_members(noisy: np.ndarray, clean: np.ndarray) -> dict[str, bytes]:
    members = {}
    for name, audio in (("noisy", noisy), ("clean", clean)):
        soundfile.write(buffer := io.BytesIO(), audio, RATE, format="FLAC", subtype="PCM_16")
        members[f"{name}.flac"] = buffer.getvalue()
    return members


def write_share(corpus: Path, out: Path, processes: int, process: int) -> float:
    torch.set_num_threads(1)
    speech, noises, rooms = (
        resampled(Recording.from_file(path).to_cut() for path in sorted((corpus / role).rglob("*.flac"))[share])
        for role, share in (("speech", slice(process, None, processes)), ("noise", slice(None)), ("rir", slice(None)))
    )
    mix = Mixer(noises, rooms, REVERB_PROBABILITY, process)
    with webdataset.TarWriter(str(out / f"{process}.tar")) as writer:
        for number, cut in enumerate(speech):
            clean = cut.load_audio()[0]
            writer.write({"__key__": f"{process}-{number}", **flac_members(mix(clean), clean)})
    return sum(cut.duration for cut in speech)


if __name__ == "__main__":
    corpus, out, processes = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        print(sum(pool.map(partial(write_share, corpus, out, processes), range(processes))))
        pool.close()
        pool.join()
