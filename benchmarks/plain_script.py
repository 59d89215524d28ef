"""What one would write without noisemill: Lhotse reads and mixes, and webdataset writes. It checks nothing.

python benchmarks/plain_script.py CORPUS OUT PROCESSES

CORPUS holds speech/, noise/ and rir/, as FLAC. It prints the seconds of speech that it wrote.
"""

import io
import multiprocessing
import random
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
import webdataset
from lhotse import MonoCut, Recording

RATE, REVERB_PROBABILITY = 16000, 0.4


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
    rng = random.Random(process)
    with webdataset.TarWriter(str(out / f"{process}.tar")) as writer:
        for number, clean in enumerate(speech):
            noisy = clean.reverb_rir(rng.choice(rooms).recording) if rng.random() < REVERB_PROBABILITY else clean
            noise = rng.choice(noises)
            noisy = noisy.mix(noise.truncate(duration=min(noise.duration, clean.duration)), snr=rng.uniform(-5, 20))
            members = flac_members(noisy.load_audio()[0], clean.load_audio()[0])
            writer.write({"__key__": f"{process}-{number}", **members})
    return sum(cut.duration for cut in speech)


if __name__ == "__main__":
    corpus, out, processes = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        print(sum(pool.map(partial(write_share, corpus, out, processes), range(processes))))
        pool.close()
        pool.join()
