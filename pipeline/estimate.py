"""How large a dataset will be, and how much room there is for it."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..recipes.schema import DEFAULT_MODELS, EncoderChoice, Recipe
from .files import Location
from .shards import EMBEDDING_DTYPES

# FLAC bytes per stored sample of one signal, averaged over input and target.
FLAC_BYTES = 1.15
# Tar headers and padding for each member, and the JSON for each mixture or negative that it describes.
MEMBER_BYTES, MIXTURE_JSON_BYTES, NEGATIVE_JSON_BYTES = 850, 480, 55
# So that a dry run of the default encoders needs no network.
DEFAULT_WIDTHS = {"qwen2-audio": 4096, "campplus": 192, "whisper": 384, "whisper-stats": 768}


def estimate_bytes(recipe: Recipe, totals: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    """Each split's shard bytes, from its samples and seconds."""
    per_second = 2 * FLAC_BYTES * recipe.sample_rate
    groups = recipe.groups
    per_sample = 3 * MEMBER_BYTES + (1 + groups.positives) * MIXTURE_JSON_BYTES + groups.negatives * NEGATIVE_JSON_BYTES
    for kind, choice in recipe.embeddings.chosen.items():
        width, frames_per_second = _shape(choice)
        vector_bytes = width * np.dtype(EMBEDDING_DTYPES[kind]).itemsize
        if frames_per_second:
            per_second += frames_per_second * vector_bytes
            per_sample += MEMBER_BYTES
        else:
            per_sample += (1 + groups.positives + groups.negatives) * vector_bytes + 3 * MEMBER_BYTES
    return {name: round(own["seconds"] * per_second + own["samples"] * per_sample) for name, own in totals.items()}


def free_bytes(folder: Location) -> int | None:
    """None at a URL, where there is no telling."""
    if not isinstance(folder, Path):
        return None
    folder = folder.resolve()
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def _shape(choice: EncoderChoice) -> tuple[int, int | None]:
    from .encoders import ENCODERS

    encoder = ENCODERS[choice.encoder]
    is_default = choice.model == DEFAULT_MODELS[choice.encoder]
    width = DEFAULT_WIDTHS[choice.encoder] if is_default else encoder.footprint(choice.model).width
    return width, encoder.frames_per_second
