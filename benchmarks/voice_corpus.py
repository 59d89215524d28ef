"""The voiceprints of real people, in a wide band and by telephone, for curation_voices.py."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import butter, resample_poly, sosfiltfilt

from noisemill.manifests.audio.reading import read_whole
from noisemill.manifests.duplicates.voiceprints import (
    FEWEST_STRETCHES,
    Stretch,
    embedded_piece,
    encoder_method,
    narrowed,
    stretches_to_embed,
    stretches_wanted,
    voiceprint,
)
from noisemill.pipeline.encoders.campplus import CampPlus
from noisemill.recipes.corpora.file_kinds import has_audio_suffix

RATE = 16000


@dataclass(frozen=True)
class File:
    spectrum: bytes
    stretches: dict[Stretch, bytes]


Sessions = list[list[dict[str, File]]]  # One person's chapters or emotions, each a list of files, by band.


def by_telephone(audio: np.ndarray) -> np.ndarray:
    """Not the filter through which a build hears its narrow stretches: gentler, at 8 kHz, and in 8-bit mu-law."""
    audio = resample_poly(sosfiltfilt(butter(3, (300, 3400), "bandpass", fs=RATE, output="sos"), audio), 1, 2)
    codes = np.round(127 * np.log1p(255 * np.abs(audio) / np.abs(audio).max()) / np.log(256))
    return resample_poly(np.sign(audio) * np.expm1(codes / 127 * np.log(256)) / 512, 2, 1).astype(np.float32)


def list_files(folders: Sequence[Path]) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.glob("*/*/*")) if has_audio_suffix(str(path))]


def embed_file(path: Path, is_alone: bool, encoder: CampPlus) -> dict[str, File]:
    """All that a build may want of a speaker's only file, or of one among several."""
    whole = read_whole(str(path), RATE, None, True)[0]
    files, wanted = {}, stretches_wanted(1 if is_alone else FEWEST_STRETCHES, with_narrow=True)[0]
    for band, audio in (("wide", whole), ("telephone", by_telephone(whole))):
        pcms = stretches_to_embed(audio, RATE)
        present = [stretch for stretch in wanted if stretch.number < len(pcms)]
        clips = [narrowed(pcms[number], RATE) if is_narrow else pcms[number] for number, is_narrow in present]
        pieces = [embedded_piece(len(audio) / RATE, vector) for vector in encoder([clip / 2**15 for clip in clips])]
        files[band] = File(voiceprint(audio, RATE), dict(zip(present, pieces, strict=True)))
    return files


def read_people(paths: Sequence[Path], model: Path, cache: Path) -> tuple[dict[str, Sessions], str]:
    """And the encoder's method. Each file is embedded once, into `cache`."""
    encoder, counts = CampPlus(str(model)), Counter(path.parts[-3] for path in paths)
    method = encoder_method(encoder.name, encoder.fingerprint, encoder.width)
    people: dict[str, dict[str, list[dict[str, File]]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        person, session = path.parts[-3:-1]
        if not (saved := cache / method / f"{path.stem}.pickle").exists():
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_bytes(pickle.dumps(embed_file(path, counts[person] == 1, encoder)))
        people[person][session].append(pickle.loads(saved.read_bytes()))
    return {person: list(sessions.values()) for person, sessions in people.items()}, method
