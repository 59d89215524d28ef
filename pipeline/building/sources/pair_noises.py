"""Finds the noise of provided pairs in other noise, before the split. Joins compare only a pair's clean side."""

from collections.abc import Iterable, Sequence

from ....manifests.clips import Clip
from ....manifests.duplicates.matching import RecordingEntry, match_fingerprints
from ....manifests.recordings import Recordings
from ....manifests.scan_cache import ScanCache
from ....recipes.schema import Recipe


def heard_in(noises: Sequence[RecordingEntry], clips: Iterable[Clip], scans: ScanCache) -> dict[str, str]:
    """The pairs, by name, and the noise files, by group, that hold one of `noises`, each with the files that do."""
    links = match_fingerprints(noises, _noises_of(clips, scans)) if noises else ()
    return {new.group: f"{old.name} and {new.name} hold the same noise" for old, new, _ in links}


def find_pair_noises(clips: Recordings, scans: ScanCache, recipe: Recipe) -> tuple[set[str], dict[str, str]]:
    """What holds the noise of an official test set, and the noise groups that must go where the training pairs do."""
    tested = [clip for clip in clips["speaker"] if clip.pair and clip.pair.test_set]
    trained = [clip for clip in clips["speaker"] if clip.pair and not clip.pair.test_set]
    barred = set(heard_in(_noises_of(tested, scans), [*trained, *clips["noise"]], scans))
    trained = [clip for clip in trained if clip.name not in barred and "noise" in recipe.splits.disjoint]
    return barred, heard_in(_noises_of(trained, scans), clips["noise"], scans)


def _noises_of(clips: Iterable[Clip], scans: ScanCache) -> list[RecordingEntry]:
    return [
        RecordingEntry("noise", clip.name, name=clip.name, fingerprint=scans[clip.name].noise_fingerprint)
        if clip.pair
        else RecordingEntry("noise", clip.group, name=clip.name, fingerprint=scans[clip.name].fingerprint)
        for clip in clips
    ]
