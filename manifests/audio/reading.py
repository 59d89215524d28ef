"""Reads one channel of an audio file at a chosen rate. A file that cannot be read whole raises DecodeError."""

import math
import os
from collections import deque
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import soxr

from . import flac
from .channels import choose_channel
from .decoding import AudioReader, DecodeError
from .landmarks import SPACING_SECONDS, between
from .resampling import resample

RESAMPLER_MARGIN_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class AudioInfo:
    sample_rate: int
    num_frames: int  # As decoded: a header's count can be an estimate.
    num_channels: int
    channel: int
    peak_to_peak: float  # NaN or infinite if the audio is.
    landmarks: bytes = b""
    encoded_rate: int | None = None  # Of Ogg Opus.

    def landmarks_for(self, start: int, num_samples: int, sample_rate: int) -> bytes:
        """Those that any span of this stretch can need."""
        first, stop, _ = _native_span(start, num_samples, self.sample_rate, sample_rate)
        return between(self.landmarks, first, stop)


def read_whole(
    location: str, sample_rate: int, channel: int | None = None, is_speech: bool = False
) -> tuple[np.ndarray, AudioInfo]:
    """By default of the channel that `choose_channel` gives. Only that one, resampled, is ever whole in memory."""
    with AudioReader(location) as reader:
        if (channel or 0) >= reader.num_channels:
            raise IndexError("the file has no such channel")
        track = _Track(channel or 0, reader.sample_rate, sample_rate)
        blocks = map(track.add, reader.blocks())
        if channel is None and reader.num_channels > 1:
            if channel := choose_channel(blocks, reader.sample_rate, is_speech):
                return read_whole(location, sample_rate, channel)
        else:
            deque(blocks, maxlen=0)
    shape = reader.sample_rate, track.num_frames, reader.num_channels
    return track.finish(), AudioInfo(*shape, track.channel, track.peak_to_peak, reader.landmarks, reader.encoded_rate)


def read_part(
    location: str, channel: int | None, start: int, num_samples: int | None, sample_rate: int, is_speech: bool = False
) -> tuple[np.ndarray, AudioInfo]:
    """A stretch of one channel: by default the one that `choose_channel` gives for it, and up to the file's end."""
    whole = _outline(location)
    available = whole.num_frames * sample_rate // whole.sample_rate - start
    wanted = available if num_samples is None else min(num_samples, available)
    if wanted <= 0 or (channel or 0) >= whole.num_channels:
        raise IndexError("the part lies outside the file")
    landmarks = whole.landmarks_for(start, wanted, sample_rate)
    if channel is None and whole.num_channels > 1:
        with AudioReader(location, landmarks) as reader:
            blocks = reader.blocks(*_native_span(start, wanted, whole.sample_rate, sample_rate)[:2])
            channel = choose_channel(blocks, whole.sample_rate, is_speech)
    audio = read_span(location, channel or 0, start, wanted, sample_rate, landmarks)
    with np.errstate(invalid="ignore", over="ignore"):
        peak_to_peak = float(np.ptp(audio)) if len(audio) else 0.0
    return audio, replace(whole, channel=channel or 0, peak_to_peak=peak_to_peak, landmarks=landmarks)


def read_span(
    location: str, channel: int, start: int, num_samples: int, sample_rate: int, landmarks: bytes | None = None
) -> np.ndarray:
    """`read_whole(...)[start : start + num_samples]` without decoding the whole. Shorter if the file is.

    Without the `landmarks` of its AudioInfo, a compressed file is decoded whole once in each process, to find them.
    """
    if landmarks is not None and (header := flac.read_header(location)) and header.sample_rate:
        first, stop, skip = _native_span(start, num_samples, header.sample_rate, sample_rate)
        if (
            0 < header.num_frames <= stop
            and (block := flac.read_to_end(location, header, landmarks, first)) is not None
        ):
            return _resampled_span([block[:, channel]], header.sample_rate, sample_rate, skip, num_samples)
    with AudioReader(location, landmarks or b"") as reader:
        rate = reader.sample_rate
        first, stop, skip = _native_span(start, num_samples, rate, sample_rate)
        if landmarks is None and not reader.is_plain and first >= SPACING_SECONDS * rate:
            landmarks = between(_outline(location).landmarks, first, stop)
            return read_span(location, channel, start, num_samples, sample_rate, landmarks)
        pieces = [block[:, channel] for block in reader.blocks(first, stop)] or [np.zeros(0, np.float32)]
    return _resampled_span(pieces, rate, sample_rate, skip, num_samples)


def _resampled_span(pieces: list[np.ndarray], rate: int, sample_rate: int, skip: int, num_samples: int) -> np.ndarray:
    native = np.ascontiguousarray(pieces[0]) if len(pieces) == 1 else np.concatenate(pieces)
    return resample(native, rate, sample_rate)[skip : min(skip + num_samples, len(native) * sample_rate // rate)]


def _native_span(start: int, num_samples: int, native_rate: int, sample_rate: int) -> tuple[int, int, int]:
    """The first and the stop frame to resample for a span, and how many samples then come before the span."""
    # The two rates' samples coincide once a period, so resampling starts and ends on one.
    common = math.gcd(native_rate, sample_rate)
    native_period, period = native_rate // common, sample_rate // common
    margin = 0 if native_rate == sample_rate else round(RESAMPLER_MARGIN_SECONDS * sample_rate)
    first, last = max(start - margin, 0) // period, -(-(start + num_samples + margin) // period)
    return first * native_period, last * native_period, start - first * period


def _outline(location: str) -> AudioInfo:
    """A file's length and landmarks. A table can name a thousand parts of one file, so the answer is kept."""
    try:
        status = os.stat(location)
        outline = _kept_outline(location, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:  # An address, or a file that the reader will report.
        outline = _kept_outline.__wrapped__(location)
    if isinstance(outline, DecodeError):
        raise DecodeError(outline.reason, outline.message)
    return outline


@lru_cache(maxsize=4096)
def _kept_outline(location: str, *_version: int) -> AudioInfo | DecodeError:
    try:
        with AudioReader(location) as reader:
            num_frames = sum(map(len, reader.blocks()))
    except DecodeError as error:
        return DecodeError(error.reason, error.message)  # Its traceback would keep the decoder alive.
    return AudioInfo(reader.sample_rate, num_frames, reader.num_channels, 0, 0.0, reader.landmarks, reader.encoded_rate)


class _Track:
    """Gathers one channel of a file's blocks, at another rate."""

    def __init__(self, channel: int, from_rate: int, to_rate: int) -> None:
        self.channel, self.num_frames, self._rates = channel, 0, (from_rate, to_rate)
        self._resampler = soxr.ResampleStream(from_rate, to_rate, 1) if from_rate != to_rate else None
        self._pieces, self._extremes = [np.zeros(0, np.float32)], list[float]()

    @property
    def peak_to_peak(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(np.ptp(self._extremes or [0.0]))

    def add(self, block: np.ndarray) -> np.ndarray:
        samples = np.ascontiguousarray(block[:, self.channel])
        self.num_frames += len(samples)
        self._extremes += [float(samples.min()), float(samples.max())]
        self._pieces.append(self._resampler.resample_chunk(samples) if self._resampler else samples)
        return block

    def finish(self) -> np.ndarray:
        if self._resampler:
            self._pieces.append(self._resampler.resample_chunk(self._pieces[0], last=True))
        return np.concatenate(self._pieces)[: self.num_frames * self._rates[1] // self._rates[0]]
