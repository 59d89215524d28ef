"""Writes the demo's audio, and the recipe that builds it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import yaml
from rich.progress import Progress

from ...common.seeding import generator
from .noises import NOISES
from .voices import VOICES, speak

SAMPLE_RATE = 16000
NOISES_PER_KIND, NOISE_SECONDS = 10, 6


def write_corpus(folder: Path, progress: Progress) -> None:
    bar = progress.add_task("Synthesising speech", total=sum(len(voice.sentences) for voice in VOICES))
    for voice in VOICES:
        for number, (speaker, text, audio) in enumerate(speak(voice, SAMPLE_RATE)):
            path = folder / "speech" / speaker / f"{number:03d}.flac"
            write_audio(path, audio)
            path.with_suffix(".txt").write_text(text + "\n", encoding="utf-8")
            progress.advance(bar)
    time_s = np.arange(NOISE_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    for kind in NOISES:
        for number in range(NOISES_PER_KIND):
            noise = kind(generator("demo", kind.__name__, number), time_s)
            write_audio(
                folder / "noise" / f"{kind.__name__}-{number}" / "noise.flac", 0.5 * noise / np.abs(noise).max()
            )


def write_audio(path: Path, audio: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(encoded := io.BytesIO(), audio, SAMPLE_RATE, format=path.suffix[1:], subtype="PCM_16")
    path.write_bytes(encoded.getvalue())  # libsndfile would not tell of a full disk.


def demo_recipe(root: str) -> dict[str, Any]:
    pins: dict[str, list[str]] = {}
    for voice in VOICES:  # A voice's variants are one person, so they stay together.
        pins.setdefault(voice.split, []).extend(f"voices:{speaker}" for speaker in voice.speakers)
    return {
        "root": root,
        "sources": [
            {"name": "voices", "role": "speech", "corpus": "folder", "path": "speech", "language": "en"},
            {"name": "noises", "role": "noise", "corpus": "folder", "path": "noise"},
            {"name": "rooms", "role": "rir", "corpus": "shoebox", "rooms": 12, "rt60_s": [0.2, 0.5]},
        ],
        "splits": {"fractions": {"train": 0.85, "test": 0.15}, "pin": pins},
        "mix": {"snr_db": [-5, 10], "reverb_probability": 0.2, "copies": 3},
        "embeddings": {"semantic": None, "speaker": None},
        "shards": {"remixable": True},
    }


def write_recipe(path: Path, root: str) -> None:
    path.write_text(yaml.safe_dump(demo_recipe(root), sort_keys=False, default_flow_style=None), encoding="utf-8")
