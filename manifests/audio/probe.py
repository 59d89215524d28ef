"""Says of a file or a part either why it is unusable, or all that splitting and planning need to know of it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...recipes.corpora.base import Part, Role, SourceFile
from ...recipes.reverberation import has_direct_path, measure_room_band, measure_rt60
from ...recipes.schema import SHORTEST_SECONDS, Limits
from .activity import Span, cut_at_pauses, find_silences, powers_by_piece
from .decoding import DecodeError
from .dnsmos import dnsmos_scores
from .measures import Measures, measure
from .pair_noise import PairFit, fit_pair
from .reading import AudioInfo, DecodedAudio
from .track import Track

# Raise it when a change here would give an unchanged file another probe, so that cached ones are not used.
VERSION = 12
# A few steps of 16-bit audio, so that dither counts as silence.
SILENT_PEAK_TO_PEAK = 2e-4
SILENT_POWER = 1e-9
# How far a manifest's rounded times may pass the file's end, and a pair's two lengths may differ.
PART_SLACK_SECONDS, PAIR_SLACK_SECONDS = 0.05, 0.001
# A long noise may hold a voice for a moment only, so it is measured in stretches of about this length.
NOISE_STRETCH_SECONDS = 5

Measured = tuple[tuple[Span, Measures], ...]


@dataclass(frozen=True)
class ProbeSettings:
    role: Role
    sample_rate: int
    limits: tuple[Limits, ...]
    takes_fingerprint: bool
    needs_direct_path: bool = False
    takes_dnsmos: bool = False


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
    # Each segment of speech, or a pair's clean side. A noise has its most speech-like stretch's, then each one's.
    measured: Measured = ()
    band_hz: float | None = None  # Of an RIR.
    enhanced_by: str | None = None  # The id of the weights, if the file is as `enhance` wrote it.
    fit: PairFit | None = None  # Of a pair whose clean side subtracts.


class Sides(NamedTuple):
    audio: DecodedAudio
    clean: DecodedAudio | None  # Of a pair.
    native: Callable[[], DecodedAudio]  # `audio` at the file's own rate.


class _Unusable(Exception):
    """Its argument is the reason to skip the file."""


def probe_part(sides: Sides, file: SourceFile, settings: ProbeSettings) -> tuple[Probe | str, Track | None]:
    """A probe and the audio, which for a pair is its clean side. Or the reason to skip the file."""
    try:
        probe, audio = _probe(sides, file, settings)
    except _Unusable as unusable:
        return str(unusable), None
    return replace(probe, measured=_measure(audio, probe.cuts, file, settings)), audio


def _measure(audio: Track, cuts: tuple[tuple[Span, ...], ...], file: SourceFile, settings: ProbeSettings) -> Measured:
    rate, whole = settings.sample_rate, (0, len(audio))
    if settings.role == "rir" or (file.pair and not file.pair.clean):
        return ()
    if settings.role == "noise":
        count = max(round(len(audio) / rate / NOISE_STRETCH_SECONDS), 1)
        length, num_longer = divmod(len(audio), count)
        edges = (number * length + min(number, num_longer) for number in range(count + 1))
        stretches = tuple(((start, end), measure(audio[start:end], rate)) for start, end in pairwise(edges))
        likeliest = max((measures for _, measures in stretches), key=lambda measures: measures.speech_share)
        return ((whole, likeliest), *stretches) if count > 1 else stretches
    spans = sorted({span for cut in cuts for span in cut}) or [whole]
    return tuple(((start, end), _measure_speech(audio[start:end], settings)) for start, end in spans)


def _measure_speech(audio: np.ndarray, settings: ProbeSettings) -> Measures:
    scores = dnsmos_scores(audio, settings.sample_rate) if settings.takes_dnsmos else {}
    return measure(audio, settings.sample_rate)._replace(**{name: round(score, 2) for name, score in scores.items()})


def _probe(sides: Sides, file: SourceFile, settings: ProbeSettings) -> tuple[Probe, Track]:
    role, rate = settings.role, settings.sample_rate
    if file.pair and file.pair.clean:
        if sides.clean is None:
            raise ValueError(f"The clean side of {file.path} was not given.")
        return _probe_pair(sides.audio, sides.clean, file.part)
    audio, info = _read(sides.audio, file.part, is_speech=role in ("speech", "pairs"))
    probe = Probe(info, _start_of(file.part, rate), len(audio))
    gaps = sides.audio.gaps(probe.start, len(audio))
    if role == "rir":
        if gaps:
            raise _Unusable("gap")
        if settings.needs_direct_path and not has_direct_path(audio[:], rate):
            raise _Unusable("no_direct_path")
        # At the file's own rate, since resampling hides the 16-bit steps that set its noise floor.
        native = audio if info.sample_rate == rate else _read(sides.native(), file.part, info.channel)[0]
        rt60_s = measure_rt60(native[:], info.sample_rate)
        return replace(probe, rt60_s=rt60_s, band_hz=measure_room_band(audio[:], rate)), audio
    _check_sound(audio, rate, min(settings.limits)[0] if role == "speech" else None)
    if role == "noise":
        return replace(probe, silences=tuple(find_silences(audio, rate))), audio
    if role == "speech":
        edges = [0, *(edge for gap in gaps for edge in gap), len(audio)]
        unbroken = list(zip(edges[::2], edges[1::2], strict=True))
        cuts = tuple(tuple(_cut(audio, unbroken, rate, limits)) for limits in settings.limits)
        if not any(cuts):
            is_short = max(end - start for start, end in unbroken) < min(settings.limits)[0]
            raise _Unusable("too_short" if is_short else "silent")
        return replace(probe, cuts=cuts), audio
    return probe, audio


def _cut(audio: Track, unbroken: list[Span], sample_rate: int, limits: Limits) -> Iterator[Span]:
    """No segment spans a gap: the speech would break off in it, which is nothing for a model to learn."""
    for start, end in unbroken:
        stretch = audio.stretch(start, end)
        if len(stretch) >= limits[0] and _is_audible(stretch, sample_rate):
            yield from ((start + first, start + last) for first, last in cut_at_pauses(stretch, sample_rate, *limits))


def _probe_pair(noisy_side: DecodedAudio, clean_side: DecodedAudio, part: Part | None) -> tuple[Probe, Track]:
    rate = noisy_side.sample_rate
    clean, reference_info = _read(clean_side, part, is_speech=True)
    audio, info = _read(noisy_side, part, is_speech=True)
    # The noise is the difference of the sides, so both must be of one microphone. The clean one tells best which.
    if info.num_channels == reference_info.num_channels and info.channel != reference_info.channel:
        audio, info = _read(noisy_side, part, reference_info.channel)
    _check_sound(audio, rate)
    if abs(len(clean) - len(audio)) > PAIR_SLACK_SECONDS * rate:
        raise _Unusable("unequal_lengths")
    start, length = _start_of(part, rate), min(len(clean), len(audio))
    if clean_side.gaps(start, length):  # A pair is never cut. A gap in the noisy side alone is packet loss to undo.
        raise _Unusable("gap")
    audio, clean = audio.stretch(0, length), clean.stretch(0, length)
    fit = None if noisy_side.gaps(start, length) else fit_pair(audio, clean, rate)
    noise = (fit or PairFit()).noise(audio, clean)
    silences = tuple(find_silences(noise, rate)) if _is_audible(noise, rate) else ((0, length),)
    return Probe(info, start, length, (), silences, None, reference_info, fit=fit), clean


def _start_of(part: Part | None, sample_rate: int) -> int:
    return round(part.offset_s * sample_rate) if part else 0


def _is_audible(audio: Track, sample_rate: int) -> bool:
    return any(power.max() >= SILENT_POWER for power in powers_by_piece(audio, sample_rate))


def _check_sound(audio: Track, sample_rate: int, shortest: int | None = None) -> None:
    if not _is_audible(audio, sample_rate):  # All its sound lay above the dataset's band.
        raise _Unusable("silent")
    if len(audio) < (shortest or math.ceil(SHORTEST_SECONDS * sample_rate - 1e-6)):
        raise _Unusable("too_short")


def _read(
    recording: DecodedAudio, part: Part | None, channel: int | None = None, is_speech: bool = False
) -> tuple[Track, AudioInfo]:
    try:
        if part is None:
            audio, info = recording.whole(channel, is_speech)
        else:
            audio, info = _read_part(recording, part if channel is None else replace(part, channel=channel), is_speech)
    except DecodeError as error:
        raise _Unusable(error.reason) from None
    if not len(audio):
        raise _Unusable("empty")
    if not math.isfinite(info.peak_to_peak):
        raise _Unusable("non_finite")
    if info.peak_to_peak < SILENT_PEAK_TO_PEAK:
        raise _Unusable("silent")
    return audio, info


def _read_part(recording: DecodedAudio, part: Part, is_speech: bool) -> tuple[Track, AudioInfo]:
    sample_rate = recording.sample_rate
    wanted = None if part.duration_s is None else round(part.duration_s * sample_rate)
    if wanted == 0:
        raise _Unusable("too_short")
    try:
        audio, info = recording.part(part.channel, _start_of(part, sample_rate), wanted, is_speech)
    except IndexError:
        raise _Unusable("outside_file") from None
    if wanted is not None and wanted - len(audio) > PART_SLACK_SECONDS * sample_rate:
        raise _Unusable("outside_file")
    return audio, info
