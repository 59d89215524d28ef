"""Compares the speakers' voices as `splits.voices` asks: by the scan's voiceprints, or by an encoder."""

from collections.abc import Sequence

from ....manifests.clips import Clip
from ....manifests.duplicates.voices import SPECTRUM, Voice, Voiceprints, clips_to_compare, find_ties
from ....manifests.records import ComparedVoices
from ....manifests.scan_cache import ScanCache
from ....recipes.schema import Recipe
from ...executor.ray_executor import Executor
from .clip_store import ClipStore

MOST_VOICEPRINTS, MOST_CLIPS_EMBEDDED = 32, 4  # Of each speaker.


def voiceprints_of(speech: Sequence[Clip], scans: ScanCache) -> Voiceprints:
    chosen = clips_to_compare(speech, MOST_VOICEPRINTS).values()
    return {SPECTRUM: {clip.name: scans[clip.name].voiceprint for clips in chosen for clip in clips}}


def tie_voices(
    speech: Sequence[Clip], scans: ScanCache, recipe: Recipe, executor: Executor, store: ClipStore
) -> ComparedVoices | None:
    """None where the recipe compares no voices."""
    keys = recipe.splits.voices
    if keys is None or "speaker" not in recipe.splits.disjoint:
        return None
    if keys.encoder is None:
        voices = {
            speaker: Voice.of_voiceprints(scans[clip.name].voiceprint for clip in clips)
            for speaker, clips in clips_to_compare(speech, MOST_VOICEPRINTS).items()
        }
        return find_ties(voices, "spectrum")
    from .embedded_voices import embed_voices  # It imports torch.

    speakers = clips_to_compare(speech, MOST_CLIPS_EMBEDDED)
    store.fill(clip for clips in speakers.values() for clip in clips)
    return find_ties(embed_voices(speakers, keys, executor), keys.encoder)
