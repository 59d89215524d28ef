"""Accounts for what a folder of inputs holds beside its audio."""

from collections import defaultdict
from pathlib import Path

from ...recipes.corpora.tree import HARMLESS, walk


def note_others(folder: Path) -> str | None:
    others = defaultdict(list)
    for file in walk(str(folder)):
        if file.skip_reason in HARMLESS:
            others[file.skip_reason].append(file.path)
    counts = "; ".join(f"{len(paths):,} {reason}, such as {paths[0]}" for reason, paths in sorted(others.items()))
    return f"Passed over in {folder}: {counts}." if others else None
