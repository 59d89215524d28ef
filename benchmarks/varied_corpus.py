"""Many hours of FLAC from a few of real speech. Each speed makes other speakers, whose files are no copies."""

import io
import json
import math
import tarfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import soundfile
import soxr
from plain_corpus import RATE

from noisemill.manifests.audio.reading import read_whole
from noisemill.recipes.corpora.folder import audio_files

# Slower speech would have too narrow a band for the screen.
SLOWEST, FASTEST = 0.8, 1.25
ROOMS, FILES_PER_TAR = 60, 500


def write_varied_corpus(audio: Path, root: Path, hours: float, rate: int) -> None:
    """speech/, noise/ and rir/, from the speech/SPEAKER/ and noise/ of `audio`."""
    paths = audio_files(audio / "speech")
    seconds = np.array([soundfile.info(path).duration for path in paths])
    speeds = np.geomspace(SLOWEST, FASTEST, math.ceil(hours * 3600 / seconds.sum()) + 2)[1:-1]
    order = np.random.default_rng(0).permutation(len(paths))
    needed = np.searchsorted(np.cumsum(seconds[order]) * np.sum(1 / speeds), hours * 3600) + 1
    speech, noises = [paths[number] for number in order[:needed]], audio_files(audio / "noise")
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_write_speech, audio / "speech", root, speeds, rate), speech, chunksize=8))
        list(pool.map(partial(_write_noise, root, rate), count(), noises, chunksize=8))
    rng = np.random.default_rng(0)
    for number, rt60_s in enumerate(np.linspace(0.2, 0.8, ROOMS)):
        decay = np.geomspace(1, 1e-3, round(rt60_s * RATE))
        rir = np.concatenate([np.zeros(40), [1], np.zeros(60), 0.05 * decay * rng.standard_normal(len(decay))])
        _write(root / "rir" / str(number) / "room.flac", rir, 1, rate)


def _write_speech(folder: Path, root: Path, speeds: np.ndarray, rate: int, path: Path) -> None:
    samples, (speaker, *rest) = read_whole(str(path), RATE)[0], path.relative_to(folder).with_suffix("").parts
    for number, speed in enumerate(speeds):
        _write(root / "speech" / f"{speaker}v{number}" / f"{'-'.join(rest)}.flac", samples, speed, rate)


def _write_noise(root: Path, rate: int, number: int, path: Path) -> None:
    _write(root / "noise" / str(number) / "noise.flac", read_whole(str(path), RATE)[0], 1, rate)


def _write(path: Path, samples: np.ndarray, speed: float, rate: int) -> None:
    played = soxr.resample(samples, RATE * speed, rate)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.5 * played / np.abs(played).max(), rate, subtype="PCM_16")


def write_tars(speech: Path, root: Path) -> None:
    """The same files as WebDataset shards, with each one's speaker in its JSON."""
    paths = sorted(speech.glob("*/*.flac"))
    root.mkdir()
    for start in range(0, len(paths), FILES_PER_TAR):
        with tarfile.open(root / f"{start // FILES_PER_TAR:06d}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, path in enumerate(paths[start : start + FILES_PER_TAR], start):
                labels = json.dumps({"speaker_id": path.parent.name}).encode()
                for suffix, data in (("flac", path.read_bytes()), ("json", labels)):
                    header = tarfile.TarInfo(f"{number:08d}.{suffix}")
                    header.size = len(data)
                    archive.addfile(header, io.BytesIO(data))
