"""Which of the reused dataset's splits a build keeps as they are, and whose voices are like theirs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pyarrow.compute as pc

from ....common.errors import UserError
from ....manifests.clips import Clip
from ....manifests.duplicates.voiceprints import SPECTRUM
from ....manifests.duplicates.voices import Voiceprints, match_voices
from ....manifests.recordings import Recordings
from ....manifests.records import Tie
from ....manifests.scan_cache import ScanCache
from ....manifests.splits.frozen import FrozenSplit
from ....recipes.schema import FOLDED_SPLIT, GROUP_KINDS, Recipe
from ...dataset.folder import Dataset
from ...dataset.provenance.holdings import PAIR_NOISE, entries_of
from ..planning.split_records import SplitRecords
from .pair_noises import heard_in


def with_frozen(recipe: Recipe, reuse: Dataset | None) -> Recipe:
    """With the reused dataset's `splits.frozen`, unless it has its own. Refuses a split that cannot be kept."""
    if reuse is None:
        return recipe
    if recipe.splits.frozen is None and (inherited := reuse.frozen_splits):
        recipe = recipe.model_copy(update={"splits": recipe.splits.model_copy(update={"frozen": tuple(inherited)})})
    for split in _to_copy(recipe, reuse):
        if obstacle := _obstacle(recipe, reuse, split):
            raise UserError(
                f"The split {split} of {reuse.folder} cannot stay frozen: {obstacle}. To give up its samples, set "
                "splits.frozen to a list without it, such as []."
            )
        reuse.check_sizes(split)
    return recipe


def _to_copy(recipe: Recipe, reuse: Dataset) -> list[str]:
    return [split for split in reuse.splits if split in (recipe.splits.frozen or ())]


def _obstacle(recipe: Recipe, reuse: Dataset, split: str) -> str | None:
    if not reuse.description.has_checksums:
        return "its format is too old for an audit to prove it, so freeze that of the next version"
    if reuse.sample_rate != recipe.sample_rate:
        return f"it is at {reuse.sample_rate} Hz, and a dataset has one sample_rate"
    if split == reuse.training_split:
        return "it is the one to train on"
    return "splits.folds deals it anew" if recipe.splits.folds and split == FOLDED_SPLIT else None


def frozen_records(recipe: Recipe, reuse: Dataset | None) -> dict[str, SplitRecords]:
    return {split: SplitRecords(reuse, split) for split in _to_copy(recipe, reuse)} if reuse else {}


def unshared_kinds(recipe: Recipe, records: SplitRecords) -> set[str]:
    """The kinds of group that a frozen split shares with no other, by its own recipe or by today's."""
    if records.is_official:
        return set(GROUP_KINDS.values())
    return {*recipe.splits.disjoint, *records.origin.description.recipe.splits.disjoint}


def check_frozen(recipe: Recipe, splits: Sequence[str]) -> None:
    if unknown := set(recipe.splits.frozen or ()) - set(splits):
        raise UserError(f"splits.frozen: {min(unknown)} is not one of the splits ({', '.join(splits)}).")


def bar_pair_noises(records: SplitRecords, frozen: FrozenSplit, clips: Recordings, scans: ScanCache) -> None:
    """Adds the copies that lie within a pair, on either side, which the lineage does not compare."""
    held = entries_of(records.holdings.table.filter(pc.field("kind") == "noise"))
    frozen.recordings.update(heard_in(held, (clip for clip in clips["speaker"] if clip.pair), scans))
    frozen.groups.update(heard_in([noise for noise in held if noise.role == PAIR_NOISE], clips["noise"], scans))


def ties_to_absent(
    records: SplitRecords, frozen: FrozenSplit, speech: Iterable[Clip], voiceprints: Voiceprints
) -> Iterator[Tie]:
    """Between today's speakers and those of a frozen split whom the sources have lost, by their recorded voices."""
    methods = records.holdings.voice_methods & voiceprints.keys()
    if not (method := min(methods, key=lambda name: (name == SPECTRUM, name), default=None)):
        return
    today = defaultdict(list)
    for clip in sorted(speech, key=lambda clip: clip.sha256):
        if voiceprint := voiceprints[method].get(clip.name):
            today[clip.group].append(voiceprint)
    present = {old for old, new in frozen.heirs if new in today}
    if absent := {group: prints for group, prints in records.holdings.voices(method).items() if group not in present}:
        for old, new, score, _ in match_voices(absent, today, method):
            if new not in frozen.groups:
                yield Tie((min(old, new), max(old, new)), score)
