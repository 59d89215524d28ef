"""Describes the clips that a dataset uses as Lhotse recordings, supervisions and cuts.

It writes what their `to_dict` gives, since importing Lhotse, and so torch, takes longer than all the writing.
Lhotse's decoder reads fewer formats than ours, and stops where files were joined. The shards do not depend on it.
"""

import gzip
import json
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

from ..common.streams.objects import is_url
from ..recipes.corpora.base import Role
from .clips import Clip

KINDS = ("recordings", "supervisions", "cuts")
Relocate = Callable[[str], str]  # From where a file lies to what the manifest should say.
Entry = dict[str, Any]


def write_manifest(kind: str, clips: Sequence[Clip], role: Role, relocate: Relocate, file: IO[bytes]) -> None:
    entries: Iterable[Entry]
    if kind == "recordings":
        entries = (_recording(clip, relocate) for clip in {clip.path: clip for clip in clips}.values())
    elif kind == "supervisions":
        entries = (_supervision(clip, role, clip.start / clip.sample_rate) for clip in clips)
    else:
        entries = (_cut(clip, role, relocate) for clip in clips)
    # Lhotse's own writer puts the time in the gzip header.
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
        packed.writelines(json.dumps(entry).encode() + b"\n" for entry in entries)


def _recording(clip: Clip, relocate: Relocate, suffix: str = "") -> Entry:
    info = clip.scanned.info
    rate = info.encoded_rate or info.sample_rate  # Lhotse reads with libsndfile.
    num_samples = info.num_frames * rate // info.sample_rate
    channels, source = list(range(info.num_channels)), relocate(clip.location)
    return {
        "id": f"{clip.source}/{clip.path}{suffix}",
        "sources": [{"type": "url" if is_url(source) else "file", "channels": channels, "source": source}],
        "sampling_rate": rate,
        "num_samples": num_samples,
        "duration": num_samples / rate,
        "channel_ids": channels,
    }


def _supervision(clip: Clip, role: Role, start_s: float) -> Entry:
    custom: dict[str, Any] = {"source": clip.source, "path": clip.path, "group": clip.group, "sha256": clip.sha256}
    if clip.part:  # A part's own sha256 covers its place too.
        custom["file_sha256"] = clip.scanned.sha256
    if clip.silences and role == "noise":
        custom["silences_s"] = [[start / clip.sample_rate, end / clip.sample_rate] for start, end in clip.silences]
    if clip.rt60_s is not None:
        custom["rt60_s"] = clip.rt60_s
    if clip.copy_of:
        custom["copy_of"] = clip.copy_of
    if clip.pair:
        custom |= {"noise_groups": list(clip.pair.noise_groups), "snr_db": clip.pair.snr_db}
    supervision = {
        "id": f"{clip.name}#{clip.segment}",
        "recording_id": f"{clip.source}/{clip.path}",
        "start": start_s,
        "duration": clip.duration_s,
        "channel": clip.channel,
        "text": clip.text,
        "language": clip.language,
        "speaker": clip.group if role in ("speech", "pairs") else None,
        "custom": {**custom, "segment": clip.segment, **clip.columns},
    }
    return {name: value for name, value in supervision.items() if value is not None}


def _cut(clip: Clip, role: Role, relocate: Relocate) -> Entry:
    supervision = _supervision(clip, role, 0.0)
    return {
        "id": supervision["id"],
        "start": clip.start / clip.sample_rate,
        "duration": clip.duration_s,
        "channel": clip.channel,
        "supervisions": [supervision],
        "recording": _recording(clip, relocate),
        **({"custom": {"clean": _recording(clip.reference, relocate, "#clean")}} if clip.reference else {}),
        "type": "MonoCut",
    }
