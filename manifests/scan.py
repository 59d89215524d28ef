"""Scans a source into clips, and accounts for every file that it leaves out."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from functools import partial

from ..common.errors import UserError
from ..common.mapping import Mapper
from ..common.seeding import digest
from ..recipes.corpora.base import BaseSource, Listing, Skip, SourceFile
from ..recipes.corpora.file_kinds import has_audio_suffix
from ..recipes.schema import Recipe
from .audio.decoding import _open_bytes
from .audio.probe import Probe, ProbeSettings
from .audio.stamps import Stamp, take_stamp
from .audio.streams import HIGHEST_RATE, LOWEST_RATE, MOST_CHANNELS
from .clips import Clip
from .probing import VERSIONS, probe_recording
from .scan_cache import ScanCache, ScanEntry

# Left out by design, not lost, so they do not count against `max_skipped_share`.
NOT_LOSSES = frozenset(
    {
        "sidecar",
        "hidden_folder",
        "too_short",
        "not_selected",
        "not_audio",
        "no_direct_path",
        "circular_link",
        "overlap",
        "duplicate",
    }
)
FIXES = {
    "lfs_pointer": "run `git lfs pull`",
    "unreadable": "they cannot be opened, or hold no audio in a known format",
    "broken_link": "mount what they point to, or remove them",
    "cut_short": "copy or download them again",
    "damaged": "copy or download them again",
    "stale_header": "if all of it is audio, rewrite them, a WAV with `ffmpeg -ignore_length 1 -i IN OUT`",
    "changing_format": "convert each to one sample rate and one number of channels",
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
    clips: list[Clip]  # One per usable file or part, not yet cut.
    entries: dict[str, ScanEntry]  # By name, unusable files too.
    num_cached: int  # Files that were not decoded, since the cache had them.
    skipped: dict[str, list[str]]  # Paths by reason.


def scan_source(
    source: BaseSource, listing: Listing, recipe: Recipe, map_files: Mapper, cache: ScanCache | None = None
) -> ScannedSource:
    cache = cache or {}
    limits = tuple(recipe.all_limits) if source.role == "speech" else ()
    mixes = (recipe.mix, *recipe.splits.mix.values())
    is_aligned = source.role == "rir" and any(mix.reverb_probability and mix.target != "reverberant" for mix in mixes)
    takes_dnsmos = source.role in ("speech", "pairs") and bool(recipe.quality and recipe.quality.needs_dnsmos)
    settings = ProbeSettings(
        source.role, recipe.sample_rate, limits, recipe.splits.find_copies, is_aligned, takes_dnsmos
    )
    paths = [file.path + (f"#{file.part.id}" if file.part else "") for file in listing.files]
    names = [f"{source.name}/{path}" for path in paths]
    jobs = [(file, cache[name].key if name in cache else None) for file, name in zip(listing.files, names, strict=True)]
    results = map_files(partial(_scan_file, settings), jobs, f"Scanning {source.name}")

    clips, entries, skips = [], {}, list(listing.skipped)
    for file, path, name, (stamps, fresh) in zip(listing.files, paths, names, results, strict=True):
        if name in entries:
            raise UserError(f"Source {source.name} lists {path} twice. Keep one.")
        entries[name] = entry = fresh or cache[name]
        if isinstance(entry.probe, str):
            skips.append(Skip(path, _reason_for(file, entry.probe)))
        else:
            clips.append(_clip_of(source.name, file, entry.probe, stamps, recipe.sample_rate))
    skipped = _by_reason(skips)
    _check_losses(source, len(clips), skipped)
    return ScannedSource(source, clips, entries, sum(fresh is None for _, fresh in results), skipped)


def _scan_file(settings: ProbeSettings, job: tuple[SourceFile, str | None]) -> tuple[list[Stamp], ScanEntry | None]:
    """The stamps of the file and of its reference, and its entry unless the cached one still holds."""
    file, cached_key = job
    try:
        stamps = [take_stamp(location) for location in (file.location, file.pair and file.pair.clean) if location]
    except OSError:
        return [], ScanEntry("", "unreadable", b"")
    contents = [stamp.sha256 for stamp in stamps]
    key = digest(VERSIONS, astuple(settings), contents, file.part and astuple(file.part))
    if key == cached_key:
        return stamps, None
    with ExitStack() as stack:
        noisy, clean = (
            stack.enter_context(_open_bytes(location)) if location else None
            for location in (file.location, file.pair and file.pair.clean)
        )
        assert noisy is not None
        return stamps, ScanEntry(key, *probe_recording(noisy, clean, [file], settings)[0])


def _reason_for(file: SourceFile, reason: str) -> str:
    """Any file may hold audio. One that neither does nor was meant to, by its name or by a listing, is no loss."""
    is_meant = file.part or file.pair or has_audio_suffix(file.location)
    if reason == "unknown_format":
        return "unreadable" if is_meant else "not_audio"
    return "not_audio" if reason in ("empty", "lfs_pointer") and not is_meant else reason


def _clip_of(source: str, file: SourceFile, probed: Probe, stamps: Sequence[Stamp], sample_rate: int) -> Clip:
    def contents(stamp: Stamp, channel: int) -> str:
        return digest(stamp.sha256, channel, probed.start, probed.num_samples) if file.part else stamp.sha256

    clip = Clip(
        source=source,
        path=file.path,
        segment=0,
        group=file.group,
        location=file.location,
        sha256=contents(stamps[0], probed.info.channel),
        channel=probed.info.channel,
        sample_rate=sample_rate,
        start=probed.start,
        num_samples=probed.num_samples,
        language=file.language,
        text=file.text,
        silences=probed.silences,
        rt60_s=probed.rt60_s,
        part=file.part.id if file.part else None,
        pair=file.pair,
        train_only=file.train_only,
        cuts=probed.cuts,
        info=probed.info,
        stamp=stamps[0],
        measured=probed.measured,
        columns=file.columns,
    )
    if not (file.pair and file.pair.clean and (info := probed.reference_info)):
        return clip
    sha256 = contents(stamps[1], info.channel)
    reference = replace(clip, location=file.pair.clean, sha256=sha256, channel=info.channel, info=info, stamp=stamps[1])
    return replace(clip, reference=reference)


def _by_reason(skips: Sequence[Skip]) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for skip in skips:
        paths[skip.reason].append(skip.path)
    return {reason: sorted(paths[reason]) for reason in sorted(paths)}


def _check_losses(source: BaseSource, num_kept: int, skipped: dict[str, list[str]]) -> None:
    losses = {reason: paths for reason, paths in skipped.items() if reason not in NOT_LOSSES}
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
