"""Reads the listed files that no cache answers for: each once, however many of its parts are listed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple
from functools import cache as remembered
from functools import partial
from typing import NamedTuple

from ..common.errors import UserError
from ..common.mapping import Mapper
from ..common.seeding import digest
from ..common.streams.batches import Opened, Read, read_in_batches
from ..common.streams.objects import Blob
from ..recipes.corpora.base import BaseSource, Listing, Role, SourceFile
from ..recipes.schema import Recipe
from .audio.estimator import weights_hash
from .audio.probe import ProbeSettings
from .audio.source_audio import SourceAudio
from .audio.track import Track
from .probing import VERSIONS, probe_recording
from .scan_cache import ScanCache, ScanEntry

Keep = Callable[[SourceAudio, Track], None]
Keeper = Callable[[], AbstractContextManager[Keep]]  # Opens a file of the clip store.
UNREADABLE = ScanEntry("", "unreadable")


class _Job(NamedTuple):
    settings: ProbeSettings
    blobs: tuple[Blob, ...]
    parts: list[SourceFile]
    cached_keys: list[str | None]
    is_kept: bool  # Its audio goes to the store, which spares a second reading.
    is_read_often: bool


def name_of(source: BaseSource, file: SourceFile) -> str:
    return f"{source.name}/{file.path}" + (f"#{file.part.id}" if file.part else "")


def blobs_of(file: SourceFile, listing: Listing) -> tuple[Blob | None, ...]:
    """Of the file, and of a pair's clean side."""
    return tuple(listing.blobs.get(location, Blob(location)) for location in file.locations)


def audio_of(
    entry: ScanEntry, blobs: Sequence[Blob | None], role: Role, sample_rate: int, is_read_often: bool
) -> list[SourceAudio]:
    """Of a usable file, and of a pair's clean side."""
    probe = entry.probe
    assert not isinstance(probe, str)
    infos, is_speech = filter(None, (probe.info, probe.reference_info)), role in ("speech", "pairs")
    return [
        SourceAudio(blob, sha256, info, sample_rate, probe.start, probe.num_samples, is_speech, None, is_read_often)
        for blob, sha256, info in zip(blobs, entry.hashes.split(), infos, strict=True)
    ]


def is_kept_by_scan(source: BaseSource, recipe: Recipe, blob: Blob) -> bool:
    """Of loose noises and rooms, and of a source that is cut down, the store later takes only what is used."""
    is_all_used = source.role in ("speech", "pairs") and not (source.hours or source.keep or recipe.splits.hours)
    return is_all_used or bool(blob.member)


def scan_files(
    listings: Sequence[tuple[BaseSource, Listing]],
    recipe: Recipe,
    map_items: Mapper,
    cache: ScanCache,
    keeper: Keeper | None,
) -> dict[str, ScanEntry]:
    """By name."""
    entries, jobs, names = {}, [], []
    for source, listing in listings:
        settings = _settings(source, recipe)
        unknown: dict[tuple[Blob, ...], list[SourceFile]] = defaultdict(list)
        for file in listing.files:
            cached, blobs = cache.get(name := name_of(source, file)), blobs_of(file, listing)
            if not (present := tuple(filter(None, blobs))):
                entries[name] = _entry_without_source(source, file, settings, cached)
            elif cached and cached.version == _version(present) != "" and _holds(cached, file, settings):
                entries[name] = cached
            else:
                unknown[present].append(file)
        for present, parts in unknown.items():
            names.append([name_of(source, part) for part in parts])
            keys = [cache[name].key if name in cache else None for name in names[-1]]
            is_kept = is_kept_by_scan(source, recipe, present[0])
            jobs.append(_Job(settings, present, parts, keys, is_kept, recipe.reads_speech_often))
    label = f"Scanning {', '.join(source.name for source, _ in listings)}"
    results = read_in_batches(partial(_scan_batch, keeper), [Read(job, job.blobs) for job in jobs], map_items, label)
    for job, job_names, fresh in zip(jobs, names, results, strict=True):
        for name, entry in zip(job_names, fresh, strict=True):
            entry = cache[name]._replace(hashes=entry) if isinstance(entry, str) else entry
            entries[name] = entry._replace(version=_version(job.blobs))
    return entries


def _settings(source: BaseSource, recipe: Recipe) -> ProbeSettings:
    limits = tuple(recipe.all_limits) if source.role == "speech" else ()
    mixes = (recipe.mix, *recipe.splits.mix.values())
    is_aligned = source.role == "rir" and any(mix.needs_direct_path for mix in mixes)
    takes_dnsmos = source.role in ("speech", "pairs") and bool(recipe.quality and recipe.quality.needs_dnsmos)
    return ProbeSettings(source.role, recipe.sample_rate, limits, recipe.splits.find_copies, is_aligned, takes_dnsmos)


def _version(blobs: Sequence[Blob]) -> str:
    return digest([(blob.version, blob.member) for blob in blobs])[:16] if all(blob.version for blob in blobs) else ""


def _key(hashes: str, file: SourceFile, settings: ProbeSettings) -> str:
    return digest(_settings_key(settings), weights_hash(), hashes, file.part and astuple(file.part))


@remembered
def _settings_key(settings: ProbeSettings) -> str:
    return digest(VERSIONS, astuple(settings))


def _holds(cached: ScanEntry, file: SourceFile, settings: ProbeSettings) -> bool:
    """For files that are as they were."""
    return cached.key == _key(cached.hashes, file, settings)


def _entry_without_source(
    source: BaseSource, file: SourceFile, settings: ProbeSettings, cached: ScanEntry | None
) -> ScanEntry:
    if cached and (not cached.key or _holds(cached, file, settings)):
        return cached
    raise UserError(
        f"Source {source.name}: {file.location} is not there, and the reused dataset scanned it for other lengths, "
        "another rate, target or screen, or with another release. Restore the source."
    )


def _scan_batch(keeper: Keeper | None, jobs: Iterator[tuple[_Job, list[Opened] | None]]) -> list[list[ScanEntry | str]]:
    with keeper() if keeper else nullcontext() as keep:
        return [_scan(job, files, keep) if files else [UNREADABLE] * len(job.parts) for job, files in jobs]


def _scan(job: _Job, files: list[Opened], keep: Keep | None) -> list[ScanEntry | str]:
    """Each part's entry. Where the cached one holds, only the files' hashes."""
    hashes, settings = " ".join(file.sha256 for file in files), job.settings
    entries: list[ScanEntry | str] = [hashes] * len(job.parts)
    keys = [_key(hashes, part, settings) for part in job.parts]
    if stale := [number for number, key in enumerate(keys) if key != job.cached_keys[number]]:
        reference = files[1].file if len(files) > 1 else None
        probed = probe_recording(files[0].file, reference, [job.parts[number] for number in stale], settings)
        for number, (result, sides) in zip(stale, probed, strict=True):
            entries[number] = entry = ScanEntry(keys[number], hashes=hashes, **result._asdict())
            if keep and sides and job.is_kept and not isinstance(entry.probe, str):
                audios = audio_of(entry, job.blobs, settings.role, settings.sample_rate, job.is_read_often)
                for audio, decoded in zip(audios, (sides.audio, sides.clean), strict=False):
                    if decoded and not audio.is_read_again:
                        keep(audio, audio.track(decoded))
    return entries
