"""How large a dataset will be."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from ...recipes.distortions import EqualisationKeys, PacketLossKeys
from ...recipes.fields import Distribution, values_of
from ...recipes.schema import DEFAULT_MODELS, EncoderChoice, MixKeys, Recipe
from ..dataset.shards import FLAC_BYTES
from ..encoders.storage import BLOCK_FRAMES

# Tar headers and padding for each member, and the JSON for each mixture or negative that it describes.
MEMBER_BYTES, MIXTURE_JSON_BYTES, NEGATIVE_JSON_BYTES = 850, 540, 55
NOISE_JSON_BYTES, DISTORTION_JSON_BYTES, BAND_JSON_BYTES, BURST_JSON_BYTES = 190, 85, 65, 16
# So that a dry run of the default encoders needs no network.
DEFAULT_SIZES = {  # Widths, and bytes of weights.
    "qwen2-audio": (4096, 15_500_000_000),
    "campplus": (192, 28_000_000),
    "whisper": (384, 33_000_000),
    "whisper-stats": (768, 33_000_000),
}


@dataclass(frozen=True)
class EncoderSize:
    width: int
    weight_bytes: int
    frames_per_second: int | None


def estimate_bytes(recipe: Recipe, totals: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    """Each split's shard bytes, from its samples and seconds."""
    per_second = 2 * FLAC_BYTES * recipe.sample_rate
    groups = recipe.groups
    per_sample = 3 * MEMBER_BYTES + groups.negatives * NEGATIVE_JSON_BYTES
    for choice in recipe.embeddings.chosen.values():
        size = encoder_size(choice)
        width, frames_per_second = size.width, size.frames_per_second
        vector_bytes = width * np.dtype(choice.storage).itemsize
        if frames_per_second:
            per_second += frames_per_second * vector_bytes
            per_sample += MEMBER_BYTES
            if choice.storage == "uint8":  # Two float16 values for each channel of each block, and half a block over.
                per_second += frames_per_second / BLOCK_FRAMES * 4 * width
                per_sample += 2 * width + MEMBER_BYTES
        else:
            per_sample += (1 + groups.positives + groups.negatives) * vector_bytes + 3 * MEMBER_BYTES
    sizes = {}
    for name, own in totals.items():
        mixtures = (1 + groups.positives) * _mixture_json_bytes(recipe.mix_of(name), own["samples"], own["seconds"])
        sizes[name] = round(own["seconds"] * per_second + own["samples"] * per_sample + mixtures)
    return sizes


def _mixture_json_bytes(mix: MixKeys, samples: int, seconds: float) -> float:
    """Of the descriptions of one mixture for each sample."""
    size = samples * (MIXTURE_JSON_BYTES + (_mean(mix.noises) - 1) * NOISE_JSON_BYTES)
    for keys in mix.distortions.chosen.values() if mix.distortions else ():
        size += keys.probability * samples * DISTORTION_JSON_BYTES
        if isinstance(keys, EqualisationKeys):
            size += keys.probability * samples * _mean(keys.bands) * BAND_JSON_BYTES
        elif isinstance(keys, PacketLossKeys):
            lost_packets = seconds * 1000 / _mean(keys.packet_ms) * _mean(keys.rate)
            size += keys.probability * lost_packets / _mean((1, keys.max_burst)) * BURST_JSON_BYTES
    return size


def _mean(distribution: Distribution) -> float:
    return fmean(values_of(distribution))


def encoder_size(choice: EncoderChoice) -> EncoderSize:
    from ..encoders.registry import ENCODERS

    encoder = ENCODERS[choice.encoder]
    if choice.model == DEFAULT_MODELS[choice.encoder]:
        return EncoderSize(*DEFAULT_SIZES[choice.encoder], encoder.frames_per_second)
    footprint = encoder.footprint(choice.model)
    return EncoderSize(footprint.width, footprint.weight_bytes, encoder.frames_per_second)
