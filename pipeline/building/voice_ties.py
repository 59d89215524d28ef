"""Compares the speakers' voices as `splits.voices` asks: by the scan's voiceprints, or by an encoder."""

from collections.abc import Sequence

from ...manifests.clips import Clip
from ...manifests.duplicates.ties import Ties
from ...manifests.scan_cache import ScanCache
from ...recipes.schema import Recipe
from ..executor.ray_executor import Executor


def tie_voices(speech: Sequence[Clip], scans: ScanCache, recipe: Recipe, executor: Executor | None) -> Ties | None:
    """None where the recipe compares no voices. Only an encoder needs the executor."""
    return None
