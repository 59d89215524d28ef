"""Decodes one file, and says either why it is unusable or all that splitting and planning need to know of it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import soundfile

from ..recipes.corpora.base import Part, Role, SourceFile
from ..recipes.reverberation import measure_rt60
from ..recipes.schema import SHORTEST_SECONDS, Limits
from . import fingerprints
from .activity import Span, cut_at_pauses, find_silences, frame_power
from .audio import AudioInfo, read_part, read_whole

# Raise it when a change here would give an unchanged file another probe, so that cached ones are not used.
VERSION = 1
LFS_POINTER = b"version https://git-lfs"
# A few steps of 16-bit audio, so that dither counts as silence.
SILENT_PEAK_TO_PEAK = 2e-4
SILENT_POWER = 1e-9
# How far a manifest's rounded times may pass the file's end, and a pair's two lengths may differ.
PART_SLACK_SECONDS, PAIR_SLACK_SECONDS = 0.05, 0.001


@dataclass(frozen=True)
class ProbeSettings:
    role: Role
    sample_rate: int
    limits: tuple[Limits, ...]
    takes_fingerprint: bool


@dataclass(frozen=True, slots=True)
class Probe:
    """Lengths and spans are in samples at the dataset's rate. Spans count from `start`."""

    info: AudioInfo
    start: int
    num_samples: int
    cuts: tuple[tuple[Span, ...], ...] = ()
    silences: tuple[Span, ...] = ()
    rt60_s: float | None = None
    reference_info: AudioInfo | None = None


class _Unusable(Exception):
    """Its argument is the reason to skip the file."""


def probe_file(file: SourceFile, settings: ProbeSettings) -> tuple[Probe | str, bytes]:
    """A probe or the reason to skip the file, and its fingerprint. A pair's is that of its clean side."""
    try:
        probe, audio = _probe(file, settings)
    except _Unusable as unusable:
        return str(unusable), b""
    if not settings.takes_fingerprint:
        return probe, b""
    return probe, fingerprints.fingerprint(audio, settings.sample_rate, settings.role == "rir")


def _probe(file: SourceFile, settings: ProbeSettings) -> tuple[Probe, np.ndarray]:
    role, rate = settings.role, settings.sample_rate
    audio, info = _read(file.location, file.part, rate)
    probe = Probe(info, round(file.part.offset_s * rate) if file.part else 0, len(audio))
    if role == "rir":
        # At the file's own rate, since resampling hides the 16-bit steps that set its noise floor.
        native = audio if info.sample_rate == rate else _read(file.location, file.part, info.sample_rate)[0]
        return replace(probe, rt60_s=measure_rt60(native, info.sample_rate)), audio
    if frame_power(audio, rate)[0].max() < SILENT_POWER:  # All its sound lay above the dataset's band.
        raise _Unusable("silent")
    if len(audio) < (min(settings.limits)[0] if role == "speech" else math.ceil(SHORTEST_SECONDS * rate - 1e-6)):
        raise _Unusable("too_short")
    if role == "noise":
        return replace(probe, silences=tuple(find_silences(audio, rate))), audio
    if role == "speech":
        cuts = tuple(
            tuple(cut_at_pauses(audio, rate, shortest, longest)) if len(audio) >= shortest else ()
            for shortest, longest in settings.limits
        )
        if not any(cuts):
            raise _Unusable("silent")
        return replace(probe, cuts=cuts), audio
    if file.pair is None or file.pair.clean is None:
        return probe, audio
    clean, reference_info = _read(file.pair.clean, file.part, rate)
    if abs(len(clean) - len(audio)) > PAIR_SLACK_SECONDS * rate:
        raise _Unusable("unequal_lengths")
    length = min(len(clean), len(audio))
    noise = audio[:length] - clean[:length]
    is_audible = frame_power(noise, rate)[0].max() >= SILENT_POWER
    silences = tuple(find_silences(noise, rate)) if is_audible else ((0, length),)
    return replace(probe, num_samples=length, silences=silences, reference_info=reference_info), clean[:length]


def _read(location: str, part: Part | None, sample_rate: int) -> tuple[np.ndarray, AudioInfo]:
    try:
        audio, info = read_whole(location, sample_rate) if part is None else _read_part(location, part, sample_rate)
    except OSError:
        raise _Unusable("unreadable") from None
    except soundfile.SoundFileError:
        with open(location, "rb") as file:
            head = file.read(len(LFS_POINTER))
        raise _Unusable({b"": "empty", LFS_POINTER: "lfs_pointer"}.get(head, "unreadable")) from None
    if not len(audio):
        raise _Unusable("empty")
    if not math.isfinite(info.peak_to_peak):
        raise _Unusable("non_finite")
    if info.peak_to_peak < SILENT_PEAK_TO_PEAK:
        raise _Unusable("silent")
    return audio, info


def _read_part(location: str, part: Part, sample_rate: int) -> tuple[np.ndarray, AudioInfo]:
    wanted = None if part.duration_s is None else round(part.duration_s * sample_rate)
    if wanted == 0:
        raise _Unusable("too_short")
    try:
        audio, info = read_part(location, part.channel, round(part.offset_s * sample_rate), wanted, sample_rate)
    except IndexError:
        raise _Unusable("outside_file") from None
    if wanted is not None and wanted - len(audio) > PART_SLACK_SECONDS * sample_rate:
        raise _Unusable("outside_file")
    return audio, info
