"""Which clips can be a split's noises, and where in one a sample's noise starts."""

from collections import defaultdict

import numpy as np

from ...common.errors import UserError
from ...manifests.clips import Clip
from ...manifests.splits.splitting import Split
from .draws import QuickRng
from .mixing import loop_period

CROP_TRIES = 16
# A crop with less sound than this counts as silent: nearly all of the "noisy" sample would be clean.
AUDIBLE_SHARE = 0.25


def noises_of_pairs(split: Split) -> list[list[Clip]]:
    """Where a recipe has no noise source, positives borrow what the pairs add to their clean speech."""
    groups = defaultdict(list)
    for clip in split.segments:
        if clip.pair and clip.lends_noise:
            groups[clip.pair.noise_groups].append(clip)
    if not groups:
        raise UserError(
            f"No pair of the split {split.name} has any noise to make positives or fresh mixtures with. "
            "A pair lends its noise only if its clean side subtracts from its noisy side, at some gain and delay. "
            "Add a noise source, or set groups.positives to 0 and leave shards.remixable off."
        )
    return [groups[labels] for labels in sorted(groups)]


def draw_crop(noise: Clip, num_samples: int, place: float) -> tuple[int, bool]:
    """Where the noise starts, for a random `place` from 0 to 1, and whether it was silent there."""
    spare = noise.num_samples - num_samples
    if spare < 0:
        return int(place * loop_period(noise.num_samples, noise.sample_rate)), False
    first = int(place * (spare + 1))
    silent = sum(max(min(end, first + num_samples) - max(start, first), 0) for start, end in noise.silences)
    if 1 - silent / num_samples >= AUDIBLE_SHARE:
        return first, False
    starts, ends = np.array(noise.silences).T
    # The last resort starts where the sound does, so that even a lone bark in a long file is found.
    last = min(ends[0] if starts[0] == 0 else 0, spare)
    offsets = np.array([first, *QuickRng(place).integers(spare + 1, size=CROP_TRIES - 1), last])
    overlaps = np.minimum(ends, offsets[:, None] + num_samples) - np.maximum(starts, offsets[:, None])
    audible = 1 - overlaps.clip(min=0).sum(axis=1) / num_samples
    best = int(np.minimum(audible, AUDIBLE_SHARE).argmax())
    return int(offsets[best]), best > 0
