"""Scans and splits a recipe's sources: all that `plan` does, and the first half of `build`."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

from ....common.files import Location
from ....common.mapping import Mapper
from ....common.seeding import digest
from ....common.streams.tree import Tree
from ....manifests.bands import band_shares
from ....manifests.clips import Clip
from ....manifests.duplicates.copies import VERSION as COPIES_VERSION
from ....manifests.duplicates.copies import Moment, sound_the_same
from ....manifests.duplicates.joins import MergedGroups, find_joins, mark_copies
from ....manifests.duplicates.matching import RecordingEntry
from ....manifests.duplicates.voices import Voiceprints
from ....manifests.recordings import SourceRecording
from ....manifests.records import ComparedVoices, Join, Move
from ....manifests.scan import ScannedSource, scan_listings
from ....manifests.scan_cache import ScanCache
from ....manifests.scan_jobs import Keeper
from ....manifests.screening.rules import SPEECH_IN_NOISE, Screening, screen, target_of, with_speaker_losses
from ....manifests.speeds import sample_length
from ....manifests.splits.hours import OVER_HOURS
from ....manifests.splits.lineage import Lineage
from ....manifests.splits.pins import check_screened
from ....manifests.splits.placements import groups_of
from ....manifests.splits.splitting import Splitting, make_splits
from ....recipes.corpora.base import Workspace
from ....recipes.corpora.identity import check_names
from ....recipes.corpora.overlaps import remove_overlaps
from ....recipes.schema import GROUP_KINDS, GroupKind, Recipe
from ...dataset.folder import ROOMS, Dataset
from ...dataset.provenance.excerpts import MOST_TIES_PLAYED
from ...dataset.provenance.recordings import absent_from, recordings_of
from ...dataset.records.description import Contents
from ...executor.ray_executor import Executor
from ..planning.split_records import SplitRecords
from .clip_store import ClipStore
from .embedded_voices import VoiceEncoder, start_with_voices
from .freezing import bar_pair_noises, check_frozen, frozen_records, ties_to_absent, unshared_kinds
from .pair_noises import find_pair_noises
from .source_cache import SourceCache
from .source_columns import Listings, check_keep, keep_only, settle_columns
from .voice_ties import VoiceComparer

# LibriTTS alone has 750,000 files that are not audio, and whatever opens a dataset reads its description.
MOST_NAMED = 1000


@dataclass(frozen=True)
class Scan:
    sources: list[ScannedSource]
    reserved: set[str]
    pieces: Sequence[tuple[str, str]] = ()

    @property
    def cache(self) -> ScanCache:
        return ChainMap(*(scanned.entries for scanned in self.sources))

    @property
    def clips(self) -> dict[GroupKind, list[SourceRecording]]:
        clips: dict[GroupKind, list[SourceRecording]] = {kind: [] for kind in GROUP_KINDS.values()}
        for scanned in self.sources:
            clips[GROUP_KINDS[scanned.source.role]] += scanned.clips
        return clips

    def fingerprints(self) -> dict[str, str]:
        """Of the usable files' names, contents and transcripts, and of what the sources say of them."""
        clips = [clip for of_kind in self.clips.values() for clip in of_kind]
        contents = [
            (segment.source, segment.path, segment.sha256, segment.text)
            for clip in clips
            for segment in clip.segments(0) or [clip]
        ]
        labels = [
            (clip.group, clip.language, clip.part, clip.train_only, clip.reference and clip.reference.sha256)
            + ((clip.pair.test_set, clip.pair.noise_groups, clip.pair.snr_db) if clip.pair else ())
            + tuple(sorted(clip.columns.items()))
            for clip in clips
        ]
        return {"sources": digest(contents), "labels": digest(labels)}


@dataclass(frozen=True)
class Survey:
    recipe: Recipe
    scan: Scan
    joins: list[Join]
    splitting: Splitting
    screening: Screening
    voices: ComparedVoices | None
    moves: list[Move]
    absent: list[RecordingEntry]  # Of earlier versions.
    comparisons: dict[str, bool]
    voiceprints: Voiceprints  # Of some of each speaker's recordings.
    frozen: dict[str, SplitRecords] = field(default_factory=dict)  # The splits to copy from the reused dataset.

    def contents(self) -> Contents:
        """The part of dataset.json that is known before anything is mixed."""
        totals = self._split_totals() | {name: records.totals for name, records in self.frozen.items()}
        used = self.used_clips()
        values = {
            "splits": {name: totals[name] for name in sorted(totals, key=self._place_of)},
            "sources": self._source_totals(),
            "hours": self.splitting.hours,
            "joins": self.joins,
            "skipped": self._skipped(),
            "trimmed_seconds": round(self.splitting.trimmed_s, 3),
            "voices": self.voices,
            "curation": self.screening.curation,
            "moved": self.moves,
            "bands": band_shares((source.role, used[source.name]) for source in self.recipe.sources),
        }
        return Contents.model_validate(values)

    def _place_of(self, split: str) -> tuple[int, str]:
        names = self.recipe.splits.names
        return names.index(split) if split in names else len(names), split

    def clips_to_excerpt(self) -> dict[str, Clip]:
        """For the report, by label: the targets nearest to each limit, and a clip of each voice in the closest ties."""
        closest = self.voices.ties[:MOST_TIES_PLAYED] if self.voices else ()
        tied = {group for tie in closest for group in tie.groups}
        segments = [segment for clip in self.screening.clips if clip.group in tied for segment in clip.all_segments()]
        longest = {
            clip.group: target_of(clip) for clip in sorted(segments, key=lambda clip: (clip.num_samples, clip.order))
        }
        return self.screening.borderline | dict(sorted(longest.items()))

    def used_clips(self) -> dict[str, list[Clip]]:
        """By source: the segments, noises and RIRs that some split has."""
        used: dict[str, dict[Any, Clip]] = {scanned.source.name: {} for scanned in self.scan.sources}
        for split in self.splitting.splits:
            for clips in (*split.speakers, *split.noises, *split.rooms):
                for clip in clips:
                    used[clip.source][clip.order] = clip
        return {name: [by_order[order] for order in sorted(by_order)] for name, by_order in used.items()}

    def _split_totals(self) -> dict[str, dict[str, Any]]:
        totals = {}
        for split in self.splitting.splits:
            segments = split.segments
            by_source: dict[str, int] = defaultdict(int)
            mix, seed = self.recipe.mix_of(split.name), self.recipe.seed
            for clip in segments:
                by_source[clip.source] += sum(sample_length(clip, copy, mix, seed) for copy in range(clip.copies))
            totals[split.name] = {
                "samples": sum(clip.copies for clip in segments),
                "seconds": sum(by_source.values()) / self.recipe.sample_rate,
                "seconds_by_source": {name: by_source[name] / self.recipe.sample_rate for name in sorted(by_source)},
                "groups": {kind: len(groups) for kind, groups in split.groups.items()},
                "is_test_set": split.is_test_set,
                "has_references": all(clip.reference or not clip.pair for clip in segments),
            }
        return totals

    def _source_totals(self) -> dict[str, dict[str, Any]]:
        return {
            scanned.source.name: {
                "role": scanned.source.role,
                "licence": scanned.source.licence,
                "files": len(scanned.clips),
                "seconds": sum(clip.num_samples for clip in scanned.clips) / self.recipe.sample_rate,
            }
            for scanned in self.scan.sources
        }

    def _skipped(self) -> dict[str, dict[str, Any]]:
        """By reason: the count, and the files as `source/path`."""
        files = defaultdict(list, {reason: list(names) for reason, names in self.splitting.left_out.items() if names})
        for reason, names in self.screening.left_out.items():
            files[reason].extend(names)
        for scanned in self.scan.sources:
            for reason, paths in scanned.skipped.items():
                files[reason].extend(f"{scanned.source.name}/{path}" for path in paths)
        most = dict.fromkeys(("not_audio", OVER_HOURS), MOST_NAMED)
        return {
            reason: {"count": len(names), "files": sorted(names)[: most.get(reason)]}
            for reason, names in sorted(files.items())
        }


def workspace_in(folder: Location, recipe: Recipe, executor: Executor) -> Workspace:
    return Workspace(recipe.seed, recipe.sample_rate, folder / ROOMS, executor.map, tree=Tree(executor.map))


def check_sources(recipe: Recipe, workspace: Workspace, cache: SourceCache) -> None:
    for source in recipe.sources:
        if not cache.stands_in_for(source, workspace):
            source.check()


def list_sources(recipe: Recipe, workspace: Workspace, cache: SourceCache | None = None) -> Listings:
    """All are listed before any is scanned, so that a wrong path shows at once."""
    ordered = sorted(recipe.sources, key=lambda source: (source.corpus in ("shoebox", "coloured"), source.name))
    listings = [(source, (cache or SourceCache()).listing(source, workspace)) for source in ordered]
    check_names(listings)
    merged = MergedGroups(link for groups in recipe.splits.same for link in pairwise(groups))
    for kind in ("speaker", "noise"):
        of_kind = [listing for source, listing in listings if GROUP_KINDS[source.role] == kind]
        # Two sources that give one name to the same recording mean the same speaker, whatever their namespaces.
        remove_overlaps(of_kind, lambda group: merged(group).partition(":")[2])
    settle_columns(listings)
    for source, listing in listings:
        check_keep(source, listing)
    return listings


def scan_sources(
    listings: Listings, recipe: Recipe, map_items: Mapper, cache: ScanCache | None = None, keeper: Keeper | None = None
) -> Scan:
    sources = scan_listings(listings, recipe, map_items, cache or {}, keeper)
    reserved = {group for _, listing in listings for group in listing.reserved}
    return Scan(sources, reserved, [link for _, listing in listings for link in listing.pieces])


def survey(
    scan: Scan,
    recipe: Recipe,
    executor: Executor,
    store: ClipStore,
    reused: Dataset | None = None,
    comparisons: Mapping[str, bool] = {},
    encoder: VoiceEncoder | None = None,
) -> Survey:
    """`comparisons` are an earlier survey's. It starts the recipe's `encoder` of voices, unless that is given."""
    every, cache = scan.clips, scan.cache
    scan = replace(scan, sources=list(map(keep_only, scan.sources)))
    clips = scan.clips
    encoder = encoder or start_with_voices({}, recipe, executor, SourceCache())[1]
    comparer = VoiceComparer(recipe, cache, store, encoder)
    screening, voices = comparer.compare(screen(clips["speaker"], clips["noise"], recipe.quality))
    screening, noises = with_speaker_losses(screening, clips["speaker"]), {clip.group for clip in clips["noise"]}
    clips["speaker"], clips["noise"] = screening.clips, screening.noises
    compared: dict[str, bool] = {}
    compare = partial(_compare, comparisons, compared, store, executor.map)
    # Among every file, since a copy that is left out still shows that two groups are one.
    joins = [*find_joins(every, cache, recipe, compare), *(Join(link, "pieces") for link in scan.pieces)]
    if recipe.groups.enrolment_seconds and recipe.splits.find_copies:
        clips["speaker"] = mark_copies(clips["speaker"], cache, compare)
    emptied = _groups(every) - _groups(clips)
    lineage = earlier = None
    frozen = frozen_records(recipe, reused)
    kinds = {name: unshared_kinds(recipe, records) for name, records in frozen.items()}
    if reused:
        folds = reused.description.recipe.splits.folds
        lineage = Lineage(recordings_of(reused), absent_from(reused), folds, every, cache, recipe, kinds)
        earlier = lineage.earlier_splits(set(reused.index(columns=["key"])["key"].to_pylist()))
    barring = lineage.frozen_splits() if lineage else []
    if curation := screening.curation:
        left = _groups(clips).union(*(split.groups for split in barring))
        reasons = dict.fromkeys(noises, SPEECH_IN_NOISE) | {
            name: loss.reason for name, loss in curation.speakers.items()
        }
        check_screened(recipe, {group: reason for group, reason in reasons.items() if group not in left}, left)
    for split in (split for split in barring if "noise" in kinds[split.name]):
        bar_pair_noises(frozen[split.name], split, every, cache)
    if voices and barring:
        prints = comparer.voiceprints([segment for clip in screening.clips for segment in clip.all_segments()])
        more = (tie for split in barring for tie in ties_to_absent(frozen[split.name], split, screening.clips, prints))
        voices = replace(voices, ties=tuple(sorted([*voices.ties, *more], key=lambda tie: -tie.score)))
    ties = voices.ties if voices else ()
    tested, with_pairs = find_pair_noises(clips, cache, recipe)
    splitting = make_splits(clips, recipe, joins, scan.reserved | tested, earlier, ties, emptied, barring, with_pairs)
    check_frozen(recipe, [*(split.name for split in splitting.splits), *frozen])
    if voices:
        voices = replace(voices, ties=tuple(replace(tie, parted=splitting.parted.get(tie)) for tie in voices.ties))
    moves, absent = (lineage.moves(splitting.splits), lineage.absent(splitting.splits)) if lineage else ([], [])
    compared = dict(sorted(compared.items()))
    voiceprints = comparer.voiceprints([segment for split in splitting.splits for segment in split.segments])
    return Survey(recipe, scan, joins, splitting, screening, voices, moves, absent, compared, voiceprints, frozen)


def _compare(
    known: Mapping[str, bool], compared: dict[str, bool], store: ClipStore, map_items: Mapper, moments: Sequence[Moment]
) -> list[bool]:
    """Adds its answers to `compared`. Those that are `known` need no audio."""
    keys = [digest(COPIES_VERSION, a.scanned.key, a_s, b.scanned.key, b_s) for a, a_s, b, b_s in moments]
    if new := {key: moment for key, moment in zip(keys, moments, strict=True) if key not in known}:
        store.fill(clip for first, _, second, _ in new.values() for clip in (first, second))
        compared.update(zip(new, map_items(sound_the_same, new.values(), "Comparing copies"), strict=True))
    compared.update((key, known[key]) for key in keys if key not in new)
    return [compared[key] for key in keys]


def _groups(clips: Mapping[GroupKind, Sequence[Clip]]) -> set[str]:
    return {group for of_kind in clips.values() for clip in of_kind for group in groups_of(clip)}
