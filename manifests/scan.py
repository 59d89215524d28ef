"""Scans sources into clips, and accounts for every file that it leaves out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..common.errors import UserError
from ..common.mapping import Mapper
from ..common.seeding import digest
from ..recipes.corpora.base import BaseSource, Listing, Skip, SourceFile
from ..recipes.corpora.file_kinds import has_audio_suffix
from ..recipes.schema import Recipe
from ..recipes.skip_reasons import SKIP_REASONS
from .audio.probe import Probe
from .audio.source_audio import SourceAudio
from .audio.streams import HIGHEST_RATE, LOWEST_RATE, MOST_CHANNELS
from .clips import ENHANCED_BY
from .recordings import SourceRecording
from .scan_cache import ScanCache, ScanEntry
from .scan_jobs import Keeper, audio_of, blobs_of, name_of, scan_files

FIXES = {
    "lfs_pointer": "run `git lfs pull`",
    "unreadable": "they cannot be opened, or hold no audio in a known format",
    "broken_link": "mount what they point to, or remove them",
    "cut_short": "copy or download them again",
    "damaged": "copy or download them again",
    "stale_header": "if all of it is audio, rewrite them, a WAV with `ffmpeg -ignore_length 1 -i IN OUT`",
    "changing_format": "convert each to one number of channels",
    "gap": "their timestamps show that packets are missing, and an RIR or a pair's clean side must be whole",
    "unsupported_rate": f"the rate must be from {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz",
    "too_many_channels": f"the most is {MOST_CHANNELS}",
    "no_direct_path": "only `mix.target: reverberant` can use them",
    "too_short": "see mix.min_seconds",
    "unexpected_name": "move files that are not the corpus's out of its folder",
    "no_reference": "their clean files are missing",
    "no_location": "the corpus's metadata does not list them",
    "no_speaker": "nothing says who speaks in them",
    "outside_file": "check the offsets, durations and channels",
    "unequal_lengths": "a pair's noisy and clean files must be of one length",
}


@dataclass(frozen=True)
class ScannedSource:
    source: BaseSource
    clips: list[SourceRecording]  # One per usable file or part, not yet cut.
    entries: dict[str, ScanEntry]  # By name, unusable files too.
    num_cached: int  # Files that were not decoded, since the cache had them.
    skipped: dict[str, list[str]]  # Paths by reason.


def scan_listings(
    listings: Sequence[tuple[BaseSource, Listing]],
    recipe: Recipe,
    map_items: Mapper,
    cache: ScanCache,
    keeper: Keeper | None = None,
) -> list[ScannedSource]:
    """In turn, so that a source's losses show early. But those that share an archive share one pass over it."""
    archives = [{blob.container for blob in listing.blobs.values() if blob and blob.member} for _, listing in listings]
    entries: dict[str, ScanEntry] = {}
    done: set[int] = set()
    scanned = []
    for number, (source, listing) in enumerate(listings):
        if number not in done:
            together = [n for n in range(len(listings)) if n == number or archives[n] & archives[number]]
            entries |= scan_files([listings[n] for n in together if n not in done], recipe, map_items, cache, keeper)
            done.update(together)
        scanned.append(_scanned(source, listing, entries, cache, recipe))
    return scanned


def _scanned(
    source: BaseSource, listing: Listing, by_name: Mapping[str, ScanEntry], cache: ScanCache, recipe: Recipe
) -> ScannedSource:
    clips, entries, skips, num_cached = [], {}, list(listing.skipped), 0
    for file in listing.files:
        path = (name := name_of(source, file)).partition("/")[2]
        if name in entries:
            raise UserError(f"Source {source.name} lists {path} twice. Keep one.")
        entries[name] = entry = by_name[name]
        num_cached += bool(entry.key) and name in cache and cache[name].key == entry.key
        if isinstance(entry.probe, str):
            skips.append(Skip(path, _reason_for(file, entry.probe)))
        else:
            clips.append(recording_of(source, file, entry, listing, recipe.sample_rate, recipe.reads_speech_often))
    skipped = _by_reason(skips)
    _check_losses(source, len(clips), skipped)
    return ScannedSource(source, clips, entries, num_cached, skipped)


def recording_of(
    source: BaseSource, file: SourceFile, entry: ScanEntry, listing: Listing, rate: int, is_read_often: bool = False
) -> SourceRecording:
    """Of a usable file."""
    assert not isinstance(entry.probe, str)
    sides = audio_of(entry, blobs_of(file, listing), source.role, rate, is_read_often)
    return _clip_of(source.name, file, entry.probe, sides)


def _reason_for(file: SourceFile, reason: str) -> str:
    """Any file may hold audio. One that neither does nor was meant to, by its name or by a listing, is no loss."""
    is_meant = file.part or file.pair or has_audio_suffix(file.path) or ".parquet/" in file.location.lower()
    if reason == "unknown_format":
        return "unreadable" if is_meant else "not_audio"
    return "not_audio" if reason in ("empty", "lfs_pointer") and not is_meant else reason


def _clip_of(source: str, file: SourceFile, probed: Probe, sides: Sequence[SourceAudio]) -> SourceRecording:
    def identified(audio: SourceAudio, listed_location: str) -> dict[str, Any]:
        channel = audio.info.channel
        sha256 = digest(audio.sha256, channel, probed.start, probed.num_samples) if file.part else audio.sha256
        location = audio.blob.location if audio.blob else listed_location
        return {"location": location, "sha256": sha256, "channel": channel, "audio": audio}

    clip = SourceRecording(
        **identified(sides[0], file.location),
        source=source,
        path=file.path,
        segment=0,
        group=file.group,
        sample_rate=sides[0].sample_rate,
        start=probed.start,
        num_samples=probed.num_samples,
        language=file.language,
        text=file.text,
        silences=probed.silences,
        rt60_s=probed.rt60_s,
        band_hz=probed.band_hz,
        fit=probed.fit,
        part=file.part.id if file.part else None,
        pair=file.pair,
        train_only=file.train_only,
        cuts=probed.cuts,
        measured=dict(probed.measured).get((0, probed.num_samples)),
        measured_spans=probed.measured,
        columns={**file.columns, ENHANCED_BY: probed.enhanced_by} if probed.enhanced_by else file.columns,
    )
    if file.pair and file.pair.clean:
        return replace(clip, reference=replace(clip, **identified(sides[1], file.pair.clean)))
    return clip


def _by_reason(skips: Sequence[Skip]) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for skip in skips:
        paths[skip.reason].append(skip.path)
    return {reason: sorted(paths[reason]) for reason in sorted(paths)}


def _check_losses(source: BaseSource, num_kept: int, skipped: dict[str, list[str]]) -> None:
    # A reason that a user's corpus class makes up is a loss.
    losses = {why: paths for why, paths in skipped.items() if why not in SKIP_REASONS or SKIP_REASONS[why].is_loss}
    num_lost = sum(map(len, losses.values()))
    if not num_kept:
        details = _describe(skipped) or " Its folder holds no audio file: check its `path`."
        raise UserError(f"Source {source.name} has no usable audio.{details}")
    num_files = num_kept + num_lost + len(skipped.get("too_short", ()))
    if num_lost / num_files > source.max_skipped_share:
        raise UserError(
            f"Source {source.name} loses {num_lost} of {num_files} files, and its max_skipped_share is "
            f"{source.max_skipped_share:g}. Repair or remove them, or raise that key.{_describe(losses)}"
        )


def _describe(skipped: dict[str, list[str]]) -> str:
    return "".join(
        f"\n  {len(paths)} {reason}, such as {paths[0]}" + (f": {FIXES[reason]}" if reason in FIXES else "")
        for reason, paths in skipped.items()
    )
