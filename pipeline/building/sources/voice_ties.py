"""Compares the speakers' voices as `splits.voices` asks: by the scan's voiceprints, or by an encoder's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ....common.seeding import digest
from ....manifests.clips import Clip
from ....manifests.duplicates.other_voices import find_other_voices, is_several_people
from ....manifests.duplicates.voiceprints import SPECTRUM, Voice, stretches_wanted
from ....manifests.duplicates.voices import Voiceprints, find_ties
from ....manifests.recordings import SourceRecording
from ....manifests.records import ComparedVoices
from ....manifests.scan_cache import ScanCache
from ....manifests.screening.rules import Screening, drop, name_of
from ....recipes.schema import Recipe
from ....recipes.voices import RECOGNISING_PEOPLE
from .clip_store import ClipStore
from .embedded_voices import VoiceEncoder

MOST_RECORDINGS, MOST_SEGMENTS = 32, 16  # Of each speaker: for the scan's voiceprints, and for an encoder's.
OTHER_VOICE = "other_voice"

Printed = dict[str, list[tuple[Clip, bytes]]]  # By speaker: clips with their voiceprints.


@dataclass(frozen=True)
class VoiceComparer:
    recipe: Recipe
    scans: ScanCache
    store: ClipStore
    encoder: VoiceEncoder | None

    def compare(self, screening: Screening) -> tuple[Screening, ComparedVoices | None]:
        """Leaves out what is not its speaker's voice, and ties the speakers by the rest."""
        keys, several = self.recipe.splits.voices, list[str]()
        if keys is None or "speaker" not in self.recipe.splits.disjoint:
            return screening, None
        if keys.encoder in RECOGNISING_PEOPLE and keys.screen:
            screening, several = self._screen(screening)
        speech = screening.clips
        if keys.encoder:
            method, printed = self._embedded(_by_contents(_segments(speech), MOST_SEGMENTS), speech)
        else:
            method, printed = SPECTRUM, self._scanned(speech)
        voices = {speaker: Voice.of((data for _, data in clips), method) for speaker, clips in printed.items()}
        compared = find_ties(voices, method)
        return screening, replace(compared, method=keys.encoder or "spectrum", several_people=tuple(several))

    def voiceprints(self, used: Sequence[Clip]) -> Voiceprints:
        """Of the segments that the splits use, so that each speaker of the dataset has some."""
        tables = {SPECTRUM: {clip.name: data for clips in self._scanned(used).values() for clip, data in clips}}
        if self.encoder:
            method, printed = self._embedded(_by_contents(used, MOST_SEGMENTS), used)
            table = tables[method] = {}
            for segment, data in (entry for segments in printed.values() for entry in segments):
                table[segment.name] = table.get(segment.name, b"") + data
        return tables

    def _screen(self, screening: Screening) -> tuple[Screening, list[str]]:
        """Pairs, and speech that can only train, are exempt: a corpus may not say who speaks in them."""
        judged = [clip for clip in screening.clips if not (clip.pair or clip.train_only)]
        method, printed = self._embedded(_by_contents(_segments(judged), None), screening.clips, with_narrow=False)
        flags = find_other_voices({group: [data for _, data in clips] for group, clips in printed.items()}, method)
        others = {
            _contents(segment)
            for group, clips in printed.items()
            for (segment, _), is_other in zip(clips, flags[group], strict=True)
            if is_other
        }
        kept, names, groups = list[SourceRecording](), [], {group for group, _, _, _ in others}
        for clip in screening.clips:
            segments = _segments([clip]) if clip.group in groups and not (clip.pair or clip.train_only) else []
            taken = [segment for segment in segments if _contents(segment) in others]
            names += [name_of(segment, clip) for segment in taken]
            kept += filter(None, [drop(clip, taken)])
        left_out = screening.left_out | ({OTHER_VOICE: names} if names else {})
        several = [group for group in sorted(groups) if is_several_people(flags[group])]
        return replace(screening, clips=kept, left_out=left_out), several

    def _scanned(self, speech: Iterable[Clip]) -> Printed:
        chosen = _by_contents(speech, MOST_RECORDINGS, lambda clip: clip.sha256)
        return {group: [(clip, self.scans[clip.name].voiceprint) for clip in clips] for group, clips in chosen.items()}

    def _embedded(
        self, chosen: dict[str, list[Clip]], speech: Sequence[Clip], with_narrow: bool = True
    ) -> tuple[str, Printed]:
        assert self.encoder, "A build never falls back to another measure."
        wanted = (
            entry
            for clips in chosen.values()
            for entry in zip(clips, stretches_wanted(len(clips), with_narrow), strict=True)
        )
        data = iter(self.encoder.voiceprints(wanted, self.store, speech))
        return self.encoder.method, {group: [(clip, next(data)) for clip in clips] for group, clips in chosen.items()}


def _segments(speech: Iterable[SourceRecording]) -> list[Clip]:
    return [segment for clip in speech for segment in clip.all_segments()]


def _contents(segment: Clip) -> tuple[str, str, int, int]:
    return segment.group, segment.sha256, segment.start, segment.num_samples


def _by_contents(
    speech: Iterable[Clip],
    most: int | None,
    key: Callable[[Clip], str] = lambda clip: digest(clip.sha256, clip.start, clip.num_samples),
) -> dict[str, list[Clip]]:
    """By speaker, clean clips that are chosen by their contents, so that no name or order of files matters."""
    clips: dict[str, dict[str, Clip]] = defaultdict(dict)
    for clip in speech:
        if clean := clip.reference if clip.pair else clip:
            clips[clip.group][key(clean)] = clean
    return {group: [by_key[name] for name in sorted(by_key)[:most]] for group, by_key in sorted(clips.items())}
