"""Scans and splits a recipe's sources: all that `plan` does, and the first half of `build`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..manifests.clips import Clip
from ..manifests.scan import ScannedSource, scan_source
from ..manifests.splits import Split, make_splits
from ..recipes.corpora.base import Mapper, Role, Workspace
from ..recipes.schema import GroupKind, Recipe
from ..recipes.seeding import digest

GROUP_KINDS: Mapping[Role, GroupKind] = {"speech": "speaker", "noise": "noise", "rir": "room"}


@dataclass(frozen=True)
class Survey:
    recipe: Recipe
    sources: list[ScannedSource]
    splits: list[Split]
    fingerprint: str  # Of the usable files' names, contents and transcripts; not of where they lie.

    def split_totals(self) -> dict[str, dict[str, Any]]:
        totals, copies = {}, self.recipe.mix.copies
        for split in self.splits:
            segments = [clip for clips in split.speakers for clip in clips]
            totals[split.name] = {
                "samples": copies * len(segments),
                "seconds": copies * sum(clip.num_samples for clip in segments) / self.recipe.sample_rate,
                "groups": {kind: len(groups) for kind, groups in split.groups.items()},
            }
        return totals

    def skipped(self) -> dict[str, dict[str, Any]]:
        """By reason: the count, and the files as `source/path`."""
        files: dict[str, list[str]] = {}
        for scanned in self.sources:
            for reason, paths in scanned.skipped.items():
                files.setdefault(reason, []).extend(f"{scanned.source.name}/{path}" for path in paths)
        return {reason: {"count": len(files[reason]), "files": files[reason]} for reason in sorted(files)}

    def trimmed_seconds(self) -> float:
        return round(sum(scanned.trimmed_s for scanned in self.sources), 3)


def survey(recipe: Recipe, rooms: Path, map_items: Mapper) -> Survey:
    """`rooms` is a folder for simulated RIRs."""
    workspace = Workspace(recipe.seed, recipe.sample_rate, rooms, map_items)
    # All are listed before any is scanned, so that a wrong path shows at once.
    ordered = sorted(recipe.sources, key=lambda source: (source.corpus == "shoebox", source.name))
    listings = [source.listing(workspace) for source in ordered]
    sources = [scan_source(*pair, recipe, map_items) for pair in zip(ordered, listings, strict=True)]
    clips: dict[GroupKind, list[Clip]] = {kind: [] for kind in GROUP_KINDS.values()}
    for scanned in sources:
        clips[GROUP_KINDS[scanned.source.role]] += (Clip.from_cut(cut, recipe.sample_rate) for cut in scanned.cuts)
    contents = [(clip.source, clip.path, clip.sha256, clip.text) for of_kind in clips.values() for clip in of_kind]
    return Survey(recipe, sources, make_splits(clips, recipe), digest(contents))
