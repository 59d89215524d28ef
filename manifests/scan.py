"""Scans a source into Lhotse cuts, and accounts for every file that it leaves out."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lhotse import AudioSource, MonoCut, Recording, SupervisionSegment
from lhotse.utils import fastcopy

from ..recipes.corpora.base import BaseSource, Listing, Mapper, Skip, SourceFile
from ..recipes.errors import UserError
from ..recipes.schema import Recipe
from .probe import Probe, probe_file

# Left out by design, not lost, so they do not count against `max_skipped_share`.
NOT_LOSSES = frozenset({"sidecar", "hidden_folder", "too_short"})
FIXES = {
    "lfs_pointer": "run `git lfs pull`",
    "unsupported_format": "convert them to WAV, FLAC, Ogg or MP3",
    "too_short": "see mix.min_seconds",
}


@dataclass(frozen=True)
class ScannedSource:
    source: BaseSource
    cuts: list[MonoCut]  # One per speech segment, noise or RIR, each with one supervision.
    skipped: dict[str, list[str]]  # Paths by reason.
    trimmed_s: float  # Stretches of long recordings that held no speech or fitted no segment.


def scan_source(source: BaseSource, listing: Listing, recipe: Recipe, map_files: Mapper) -> ScannedSource:
    probe = partial(probe_file, role=source.role, sample_rate=recipe.sample_rate, mix=recipe.mix)
    results = map_files(probe, [file.location for file in listing.files], f"Scanning {source.name}")
    cuts: list[MonoCut] = []
    skips, num_kept, trimmed = list(listing.skipped), 0, 0
    for file, result in zip(listing.files, results, strict=True):
        if isinstance(result, str):
            skips.append(Skip(file.path, result))
            continue
        num_kept += 1
        trimmed += result.num_samples - sum(end - start for start, end in result.spans)
        cuts += _cuts_of(source, file, result, recipe.sample_rate)
    skipped = _by_reason(skips)
    _check_losses(source, num_kept, skipped)
    return ScannedSource(source, cuts, skipped, trimmed / recipe.sample_rate)


def manifest_names(scanned: ScannedSource) -> dict[str, str]:
    return {kind: f"{scanned.source.name}_{kind}.jsonl.gz" for kind in ("recordings", "supervisions", "cuts")}


def write_manifests(scanned: ScannedSource, folder: Path, moved: tuple[Path, Path]) -> None:
    """Writes recordings, supervisions and cuts. Audio under `moved[0]` is named as lying under `moved[1]`."""
    recordings = {cut.recording.id: _relocated(cut.recording, *moved) for cut in scanned.cuts}
    manifests: dict[str, Iterable[Any]] = {
        "recordings": recordings.values(),
        "supervisions": (cut.supervisions[0].with_offset(cut.start) for cut in scanned.cuts),
        "cuts": (fastcopy(cut, recording=recordings[cut.recording.id]) for cut in scanned.cuts),
    }
    folder.mkdir(exist_ok=True)
    for kind, name in manifest_names(scanned).items():
        # Lhotse's own writer puts the time in the gzip header.
        with gzip.GzipFile(folder / name, "wb", mtime=0) as file:
            file.writelines(json.dumps(item.to_dict()).encode() + b"\n" for item in manifests[kind])


def _relocated(recording: Recording, old: Path, new: Path) -> Recording:
    location = Path(recording.sources[0].source)
    if not location.is_relative_to(old):
        return recording
    return fastcopy(recording, sources=[fastcopy(recording.sources[0], source=str(new / location.relative_to(old)))])


def _cuts_of(source: BaseSource, file: SourceFile, probe: Probe, sample_rate: int) -> Iterator[MonoCut]:
    info = probe.info
    recording = Recording(
        id=f"{source.name}/{file.path}",
        sources=[AudioSource(type="file", channels=list(range(info.num_channels)), source=file.location)],
        sampling_rate=info.sample_rate,
        num_samples=info.num_frames,
        duration=info.num_frames / info.sample_rate,
    )
    custom: dict[str, Any] = {"source": source.name, "path": file.path, "group": file.group, "sha256": probe.sha256}
    if probe.silences:
        custom["silences_s"] = [[start / sample_rate, end / sample_rate] for start, end in probe.silences]
    if probe.rt60_s is not None:
        custom["rt60_s"] = probe.rt60_s
    is_whole = probe.spans == [(0, probe.num_samples)]
    for segment, (start, end) in enumerate(probe.spans):
        cut_id, duration = f"{recording.id}#{segment}", (end - start) / sample_rate
        supervision = SupervisionSegment(
            id=cut_id,
            recording_id=recording.id,
            start=0.0,
            duration=duration,
            channel=info.channel,
            text=file.text if is_whole else None,
            language=file.language,
            speaker=file.group if source.role == "speech" else None,
            custom={**custom, "segment": segment},
        )
        yield MonoCut(cut_id, start / sample_rate, duration, info.channel, [supervision], recording=recording)


def _by_reason(skips: Sequence[Skip]) -> dict[str, list[str]]:
    paths = defaultdict(list)
    for skip in skips:
        paths[skip.reason].append(skip.path)
    return {reason: sorted(paths[reason]) for reason in sorted(paths)}


def _check_losses(source: BaseSource, num_kept: int, skipped: dict[str, list[str]]) -> None:
    losses = {reason: paths for reason, paths in skipped.items() if reason not in NOT_LOSSES}
    num_lost = sum(map(len, losses.values()))
    if not num_kept:
        found = _describe(skipped) or " Its folder holds no WAV, FLAC, Ogg or MP3 file: check its `path`."
        raise UserError(f"Source {source.name} has no usable audio.{found}")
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
