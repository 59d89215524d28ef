"""How large a dataset will be."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from ....recipes.embeddings import EncoderChoice
from ....recipes.encoders import BUILTIN_ENCODERS, ENCODERS, Footprint
from ....recipes.fields import Distribution, values_of
from ....recipes.members import STEMS
from ....recipes.schema import MixKeys, Recipe
from ...dataset.records.description import SplitTotals
from ...dataset.storage.shards import FLAC_BYTES
from ...encoders.storage import BLOCK_FRAMES

# Tar headers and padding for each member, and the JSON for each mixture or negative that it describes.
MEMBER_BYTES, MIXTURE_JSON_BYTES, NEGATIVE_JSON_BYTES = 850, 540, 55
NOISE_JSON_BYTES, TALKER_JSON_BYTES, ENROLMENT_JSON_BYTES = 190, 370, 290


def estimate_bytes(recipe: Recipe, totals: Mapping[str, SplitTotals]) -> dict[str, int]:
    """Each split's shard bytes, from its samples and seconds."""
    per_second = 0.0
    groups = recipe.groups
    per_sample = 3 * MEMBER_BYTES + groups.negatives * NEGATIVE_JSON_BYTES
    for kind, choice in recipe.embeddings.chosen.items():
        size = encoder_size(choice)
        width, frames_per_second = size.width, size.frames_per_second
        vector_bytes = width * np.dtype(choice.storage).itemsize
        if frames_per_second:
            per_second += frames_per_second * vector_bytes
            per_sample += MEMBER_BYTES
            if choice.storage == "uint8":  # Two float16 values for each channel of each block, and half a block over.
                per_second += frames_per_second / BLOCK_FRAMES * 4 * width
                per_sample += 2 * width + MEMBER_BYTES
        elif kind == "speaker":
            per_sample += (1 + groups.positives + groups.negatives) * vector_bytes + 3 * MEMBER_BYTES
        else:
            per_sample += vector_bytes + MEMBER_BYTES
    sizes = {}
    for name, split in totals.items():
        mix = recipe.mix_of(name)
        signals = 1 + (split.has_references if split.is_test_set else _share_with_target(mix))
        audio = signals * split.seconds * FLAC_BYTES * recipe.sample_rate
        mixtures = (1 + groups.positives) * _mixture_json_bytes(mix, split.samples, split.seconds)
        further = 0 if split.is_test_set else _further_bytes(recipe, mix, split)
        sizes[name] = round(audio + split.seconds * per_second + split.samples * per_sample + mixtures + further)
    return sizes


def _share_with_target(mix: MixKeys) -> float:
    """The others' is silence, which takes next to nothing."""
    noisy = 1 - mix.clean_probability - mix.noise_only_probability
    return mix.clean_probability + noisy * (1 - mix.talker_probability * mix.absent_probability)


def _further_bytes(recipe: Recipe, mix: MixKeys, split: SplitTotals) -> float:
    """Of talkers, stems and enrolments."""
    seconds, per_sample = 0.0, mix.talker_probability * TALKER_JSON_BYTES
    if recipe.shards.stems:  # Silence takes next to nothing.
        seconds += split.seconds * (2 + mix.talker_probability * _mean(mix.talker_share))
        per_sample += len(STEMS) * MEMBER_BYTES
    if recipe.groups.enrolment_seconds:
        seconds += min(split.samples * recipe.groups.enrolment_seconds, split.seconds)
        per_sample += MEMBER_BYTES + ENROLMENT_JSON_BYTES
        if speaker := recipe.embeddings.speaker:
            per_sample += MEMBER_BYTES + encoder_size(speaker).width * np.dtype(speaker.storage).itemsize
    return seconds * FLAC_BYTES * recipe.sample_rate + split.samples * per_sample


def _mixture_json_bytes(mix: MixKeys, samples: int, seconds: float) -> float:
    """Of the descriptions of one mixture for each sample."""
    size = samples * (MIXTURE_JSON_BYTES + (_mean(mix.noises) - 1) * NOISE_JSON_BYTES)
    if mix.distortions and samples:
        size += samples * mix.distortions.record_bytes(seconds / samples)
    return size


def _mean(distribution: Distribution) -> float:
    return fmean(values_of(distribution))


def encoder_size(choice: EncoderChoice) -> Footprint:
    if (shipped := BUILTIN_ENCODERS.get(choice.encoder)) and choice.model == shipped.default_model:
        return shipped.default_footprint
    return ENCODERS.find(choice.encoder).footprint(choice.model, choice.arguments)
