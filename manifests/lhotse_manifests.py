"""Describes the clips that a dataset uses as Lhotse recordings, supervisions and cuts."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from lhotse import AudioSource, MonoCut, Recording, SupervisionSegment

from ..recipes.corpora.base import Role
from .clips import Clip

KINDS = ("recordings", "supervisions", "cuts")
Relocate = Callable[[str], str]  # From where a file lies to what the manifest should say.


def write_manifest(kind: str, clips: Sequence[Clip], role: Role, relocate: Relocate, file: IO[bytes]) -> None:
    entries: Iterable[Any]
    if kind == "recordings":
        entries = (_recording(clip, relocate) for clip in {clip.path: clip for clip in clips}.values())
    elif kind == "supervisions":
        entries = (_supervision(clip, role, clip.start / clip.sample_rate) for clip in clips)
    else:
        entries = _cuts(clips, role, relocate)
    # Lhotse's own writer puts the time in the gzip header.
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
        packed.writelines(json.dumps(entry.to_dict()).encode() + b"\n" for entry in entries)


def _recording(clip: Clip, relocate: Relocate, suffix: str = "") -> Recording:
    info = clip.scanned.info
    rate = info.encoded_rate or info.sample_rate  # Lhotse reads with libsndfile.
    num_samples = info.num_frames * rate // info.sample_rate
    return Recording(
        id=f"{clip.source}/{clip.path}{suffix}",
        sources=[AudioSource(type="file", channels=list(range(info.num_channels)), source=relocate(clip.location))],
        sampling_rate=rate,
        num_samples=num_samples,
        duration=num_samples / rate,
    )


def _supervision(clip: Clip, role: Role, start_s: float) -> SupervisionSegment:
    custom: dict[str, Any] = {"source": clip.source, "path": clip.path, "group": clip.group, "sha256": clip.sha256}
    if clip.part:  # A part's own sha256 covers its place too.
        custom["file_sha256"] = clip.scanned.sha256
    if clip.silences and role == "noise":
        custom["silences_s"] = [[start / clip.sample_rate, end / clip.sample_rate] for start, end in clip.silences]
    if clip.rt60_s is not None:
        custom["rt60_s"] = clip.rt60_s
    if clip.pair:
        custom |= {"noise_groups": list(clip.pair.noise_groups), "snr_db": clip.pair.snr_db}
    return SupervisionSegment(
        id=f"{clip.name}#{clip.segment}",
        recording_id=f"{clip.source}/{clip.path}",
        start=start_s,
        duration=clip.duration_s,
        channel=clip.channel,
        text=clip.text,
        language=clip.language,
        speaker=clip.group if role in ("speech", "pairs") else None,
        custom={**custom, "segment": clip.segment, **clip.columns},
    )


def _cuts(clips: Sequence[Clip], role: Role, relocate: Relocate) -> Iterator[MonoCut]:
    for clip in clips:
        supervision = _supervision(clip, role, 0.0)
        yield MonoCut(
            supervision.id,
            clip.start / clip.sample_rate,
            clip.duration_s,
            clip.channel,
            [supervision],
            recording=_recording(clip, relocate),
            custom={"clean": _recording(clip.reference, relocate, "#clean")} if clip.reference else None,
        )
