"""Decodes one channel of an audio file at a chosen rate."""

import io
import math
import os
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from .stamps import is_url, read_url

BLOCK_FRAMES = 1 << 16
# A channel this far below the loudest (20 dB) is a dead or unplugged microphone.
DEAD_CHANNEL_POWER = 0.01
RESAMPLER_MARGIN_SECONDS = 0.05
# An MP3 frame borrows bits from those before it, so the first frames after a seek are wrong.
MP3_PREROLL_FRAMES = 1 << 15
# libsndfile lands on the wrong sample when it seeks into a Vorbis stream's last page, which can be this long.
OGG_LAST_PAGE_FRAMES = 1 << 19


@dataclass(frozen=True, slots=True)
class AudioInfo:
    sample_rate: int
    num_frames: int  # As decoded: a header's count can be an estimate.
    num_channels: int
    channel: int
    peak_to_peak: float  # NaN or infinite if any channel is.


def resample(audio: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    return audio if from_rate == to_rate else soxr.resample(audio, from_rate, to_rate)


def open_audio(location: str | os.PathLike[str]) -> soundfile.SoundFile:
    return soundfile.SoundFile(io.BytesIO(read_url(str(location))) if is_url(str(location)) else os.fsencode(location))


def read_whole(location: str, sample_rate: int) -> tuple[np.ndarray, AudioInfo]:
    """The first live channel at `sample_rate`. Only that channel, resampled, is ever whole in memory."""
    audio, info = _decode(location, sample_rate, channel=0)
    return (audio, info) if info.channel == 0 else _decode(location, sample_rate, info.channel)


def read_part(
    location: str, channel: int | None, start: int, num_samples: int | None, sample_rate: int
) -> tuple[np.ndarray, AudioInfo]:
    """A stretch of one channel: by default the stretch's first live one, and up to the file's end."""
    with open_audio(location) as file:
        rate, num_frames, num_channels = file.samplerate, file.frames, file.channels
    available = num_frames * sample_rate // rate - start
    wanted = available if num_samples is None else min(num_samples, available)
    if wanted <= 0 or (channel or 0) >= num_channels:
        raise IndexError("the part lies outside the file")
    numbers = list(range(num_channels)) if channel is None else [channel]
    channels = [read_span(location, number, start, wanted, sample_rate) for number in numbers]
    with np.errstate(invalid="ignore", over="ignore"):
        live = _first_live(np.array([audio.var() if len(audio) else 0 for audio in channels]))
        peak_to_peak = float(np.ptp(channels[live])) if len(channels[live]) else 0.0
    return channels[live], AudioInfo(rate, num_frames, num_channels, numbers[live], peak_to_peak)


def read_span(location: str, channel: int, start: int, num_samples: int, sample_rate: int) -> np.ndarray:
    """`read_whole(...)[start : start + num_samples]` without decoding the whole. Shorter if the file is."""
    with open_audio(location) as file:
        # The two rates' samples coincide once a period, so resampling starts and ends on one.
        common = math.gcd(file.samplerate, sample_rate)
        native_period, period = file.samplerate // common, sample_rate // common
        margin = 0 if file.samplerate == sample_rate else round(RESAMPLER_MARGIN_SECONDS * sample_rate)
        first = max(start - margin, 0) // period
        last = math.ceil((start + num_samples + margin) / period)
        landing = _safe_landing(file, first * native_period)
        if landing:
            file.seek(landing)
        frames = file.read(last * native_period - landing, dtype="float32", always_2d=True)
        native = np.ascontiguousarray(frames[first * native_period - landing :, channel])
        skip = start - first * period
        return resample(native, file.samplerate, sample_rate)[skip : skip + num_samples]


def _first_live(energy: np.ndarray) -> int:
    return int(np.argmax(energy >= DEAD_CHANNEL_POWER * energy.max()))


def _safe_landing(file: soundfile.SoundFile, frame: int) -> int:
    if not file.seekable():  # GSM and some ADPCM.
        return 0
    if file.format == "MP3":
        frame -= MP3_PREROLL_FRAMES
    elif file.format == "OGG":
        frame = min(frame, file.frames - OGG_LAST_PAGE_FRAMES)
    return max(frame, 0)


def _decode(location: str, sample_rate: int, channel: int) -> tuple[np.ndarray, AudioInfo]:
    with open_audio(location) as file:
        stream = soxr.ResampleStream(file.samplerate, sample_rate, 1) if file.samplerate != sample_rate else None
        pieces, num_frames = [np.zeros(0, np.float32)], 0
        energy, lowest, highest = (np.full(file.channels, value) for value in (0.0, np.inf, -np.inf))
        with np.errstate(invalid="ignore", over="ignore"):
            while len(block := file.read(BLOCK_FRAMES, dtype="float32", always_2d=True)):
                channels = np.ascontiguousarray(block.T)
                num_frames += len(block)
                energy += channels.var(axis=1) * len(block)
                lowest, highest = np.minimum(lowest, channels.min(axis=1)), np.maximum(highest, channels.max(axis=1))
                pieces.append(stream.resample_chunk(channels[channel]) if stream else channels[channel].copy())
        if stream:
            pieces.append(stream.resample_chunk(pieces[0], last=True))
        live = _first_live(energy)
        peak_to_peak = float(highest[live] - lowest[live]) if np.isfinite(energy).all() else math.nan
        info = AudioInfo(file.samplerate, num_frames, file.channels, live, peak_to_peak)
        return np.concatenate(pieces)[: num_frames * sample_rate // file.samplerate], info
