"""Which speakers and noise recordings train the screen, which validate it, and which are kept for its benchmark."""

from pathlib import Path
from typing import Literal

import numpy as np

from ...common.seeding import generator
from ...manifests.audio.reading import read_whole
from ...recipes.corpora.folder import audio_files

RATE = 16000
Share = Literal["training", "validation", "held-out"]


def share_of(name: str) -> Share:
    draw = generator("curation", name).random()
    return "training" if draw < 0.7 else "validation" if draw < 0.8 else "held-out"


def speech_files(corpus: Path, share: Share) -> list[list[Path]]:
    """By speaker."""
    return [
        audio_files(speaker) for speaker in sorted((corpus / "speech").iterdir()) if share_of(speaker.name) == share
    ]


def noise_files(corpus: Path, share: Share) -> list[Path]:
    """The second field of a name is its recording, as in ESC-10."""
    return [path for path in audio_files(corpus / "noise") if share_of(path.name.split("-")[1]) == share]


def read(path: Path) -> np.ndarray:
    return read_whole(str(path), RATE, is_speech=True)[0]
