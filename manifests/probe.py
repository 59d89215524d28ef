"""Decodes one file, and says either why it is unusable or all that planning needs to know of it."""

import hashlib
import math
import os
from dataclasses import dataclass, replace

import soundfile

from ..recipes.corpora.base import Role
from ..recipes.reverberation import measure_rt60
from ..recipes.schema import SHORTEST_SECONDS, Mix
from .activity import Span, cut_at_pauses, find_silences, frame_power
from .audio import AudioInfo, read_whole

LFS_POINTER = b"version https://git-lfs"
# A few steps of 16-bit audio, so that dither counts as silence.
SILENT_PEAK_TO_PEAK = 2e-4
SILENT_POWER = 1e-9


@dataclass(frozen=True)
class Probe:
    """Lengths and spans are in samples at the dataset's rate."""

    info: AudioInfo
    sha256: str
    num_samples: int
    spans: list[Span]
    silences: list[Span] | None = None
    rt60_s: float | None = None


def probe_file(location: str, role: Role, sample_rate: int, mix: Mix) -> Probe | str:
    """A probe, or the reason to skip the file."""
    if not os.path.isfile(location):  # A broken link, or a pipe that would block.
        return "unreadable"
    try:
        with open(location, "rb") as file:
            head = file.read(len(LFS_POINTER))
            if head in (b"", LFS_POINTER):
                return "lfs_pointer" if head else "empty"
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        audio, info = read_whole(location, sample_rate)
    except (OSError, soundfile.SoundFileError):
        return "unreadable"
    if not len(audio):
        return "empty"
    if not math.isfinite(info.peak_to_peak):
        return "non_finite"
    if info.peak_to_peak < SILENT_PEAK_TO_PEAK:
        return "silent"

    probe = Probe(info, sha256, len(audio), [(0, len(audio))])
    if role == "rir":
        # At the file's own rate, since resampling hides the 16-bit steps that set its noise floor.
        native = audio if info.sample_rate == sample_rate else read_whole(location, info.sample_rate)[0]
        return replace(probe, rt60_s=measure_rt60(native, info.sample_rate))
    if frame_power(audio, sample_rate)[0].max() < SILENT_POWER:  # All its sound lay above the dataset's band.
        return "silent"
    shortest = math.ceil((mix.min_seconds if role == "speech" else SHORTEST_SECONDS) * sample_rate - 1e-6)
    if len(audio) < shortest:
        return "too_short"
    if role == "noise":
        return replace(probe, silences=find_silences(audio, sample_rate))
    spans = cut_at_pauses(audio, sample_rate, shortest, max(shortest, int(mix.max_seconds * sample_rate + 1e-6)))
    return replace(probe, spans=spans) if spans else "silent"
