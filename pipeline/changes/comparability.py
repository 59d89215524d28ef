"""Whether a score on a split of one dataset may be compared with a score on that split of another."""

from collections import Counter
from typing import Any

import pyarrow as pa

from ...common.wording import counted
from ..dataset.folder import Dataset

YES, UNPROVED, NO = "yes", "unproved", "no"


def compare_splits(old: Dataset, new: Dataset) -> dict[str, dict[str, Any]]:
    """For each split of either: the `answer`, its `reason`, and whether `new` keeps it `frozen`."""
    verdicts = {}
    for split in dict.fromkeys([*new.splits, *old.splits]):
        answer, reason = _judge(old, new, split)
        if split in new.splits and split in old.frozen_splits and split not in new.frozen_splits:
            reason += " It is frozen only in the old version."
        verdicts[split] = {"answer": answer, "reason": reason, "frozen": split in new.frozen_splits}
    return verdicts


def _judge(old: Dataset, new: Dataset, split: str) -> tuple[str, str]:
    if split not in old.splits or split not in new.splits:
        return NO, f"Only the {'old' if split in old.splits else 'new'} version has it."
    shards = [[shard.sha256 for shard in side.description.shards if shard.split == split] for side in (old, new)]
    if shards[0] == shards[1]:
        return YES, "Its shards are the same, byte for byte."
    before, after = old.index(split), new.index(split)
    # By audio and not by key, which changes with the name of a file.
    audio = [name for name in after.column_names if name.endswith("_crc32") and name in before.column_names]
    columns = ["num_samples", *audio] if "noisy_crc32" in audio else ["num_samples"]
    if (same := _count_common(before, after, columns)) < max(len(before), len(after)):
        kept = "have the same audio" if audio else "even have the same length"
        return NO, f"It had {len(before):,} samples and has {len(after):,}, of which {same:,} {kept}."
    if not audio:
        return UNPROVED, "Its bytes differ, and one index has no checksums of the audio alone."
    if changed := same - _count_common(before, after, [*columns, "text"]):
        return YES, f"Every sample has the same audio. The WER may differ, by {counted(changed, 'changed transcript')}."
    return YES, "Every sample has the same audio."


def _count_common(before: pa.Table, after: pa.Table, columns: list[str]) -> int:
    old, new = (Counter(zip(*side.select(columns).to_pydict().values(), strict=True)) for side in (before, after))
    return (old & new).total()
