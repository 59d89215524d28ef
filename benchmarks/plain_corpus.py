"""Real audio as the large corpora have it: mono, 16 kHz and 16-bit, so that no contender pays for resampling."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from noisemill.manifests.audio.reading import read_whole
from noisemill.manifests.audio.resampling import resample
from noisemill.recipes.corpora.folder import audio_files
from noisemill.recipes.schema import Recipe

RATE = 16000
ROLES = ("speech", "noise", "rir")


def write_plain_corpus(audio: Path, root: Path, speeds: Sequence[float] = (1.0,), rate: int = RATE) -> None:
    """Each speed makes other speakers of the speech."""
    for role in ROLES:
        for path in audio_files(audio / role):
            samples = read_whole(str(path), rate)[0]
            for speed in speeds if role == "speech" else (1.0,):
                played = resample(samples, round(rate * speed), rate)
                target = (
                    root
                    / role
                    / f"{path.parent.name}-{speed:.3f}"
                    / f"{path.stem}.{'flac' if role == 'speech' else 'wav'}"
                )
                target.parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(target, 0.9 * played / np.abs(played).max(), rate, subtype="PCM_16")


def mixing_recipe(root: Path, **keys: Any) -> Recipe:
    sources = [{"name": role, "role": role, "corpus": "folder", "path": str(root / role)} for role in ROLES]
    embeddings = {"semantic": None, "speaker": None}
    return Recipe.model_validate({"sources": sources, "embeddings": embeddings, "quality": None, **keys})
