"""Reads one channel of an audio file at a chosen rate. A file that cannot be read whole raises DecodeError."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np
import soundfile

from .channels import ChannelPowers
from .decoding import AudioFile, AudioReader, DecodeError
from .resampling import resample_blocks
from .streams import as_float
from .track import Track, pieces, spooled

__all__ = ["AudioInfo", "DecodedAudio", "Track", "read_part", "read_scanned", "read_whole"]


@dataclass(frozen=True, slots=True)
class AudioInfo:
    sample_rate: int
    num_frames: int  # As decoded: a header's count can be an estimate.
    num_channels: int
    channel: int
    peak_to_peak: float  # NaN or infinite if the audio is.
    is_16_bit: bool = False  # Every sample is exactly a 16-bit value, at the file's own rate.
    encoded_rate: int | None = None  # Of Ogg Opus.


class DecodedAudio:
    """A recording at one rate, which is by default its own. Its tracks can be read until it is closed.

    Each channel is decoded when it is first asked for, once, from the file's start to its end.
    """

    def __init__(self, file: AudioFile, sample_rate: int | None = None) -> None:
        self._open = ExitStack()
        self._reader = self._open.enter_context(AudioReader(file))
        self.sample_rate = sample_rate or self._reader.sample_rate
        self.codec = self._reader.codec
        self._channels: dict[int, tuple[Track, AudioInfo]] = {}
        self._powers: ChannelPowers | None = None
        self._gaps: list[tuple[int, int]] = []  # At the file's own rate.
        self._error: DecodeError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def track(self, channel: int) -> Track:
        return self.whole(channel)[0]

    def whole(self, channel: int | None = None, is_speech: bool = False) -> tuple[Track, AudioInfo]:
        """By default the channel that `ChannelPowers` chooses. Raises IndexError if the file has no such channel."""
        if channel is None:
            channel = self._choose_channel(0, None, is_speech)
        if channel not in self._channels:
            self._decode(channel, self._reader.blocks())
        return self._channels[channel]

    def part(
        self, channel: int | None, start: int, num_samples: int | None, is_speech: bool = False
    ) -> tuple[Track, AudioInfo]:
        """As `whole`, but the choice of channel and `peak_to_peak` are the stretch's. It ends where the file does."""
        stop = None if num_samples is None else start + num_samples
        track, info = self.whole(self._choose_channel(start, stop, is_speech) if channel is None else channel)
        if start < 0 or not len(track := track.stretch(start, stop)):
            raise IndexError("the part lies outside the file")
        extremes = [extreme for piece in pieces(track) for extreme in (piece.min(), piece.max())]
        return track, replace(info, peak_to_peak=_peak_to_peak(extremes))

    def gaps(self, start: int, num_samples: int) -> list[tuple[int, int]]:
        """The spans of a stretch that the file lacks, counted from `start`. They are known once a channel is read."""
        rate, file_rate = self.sample_rate, self._reader.sample_rate
        spans = ((low * rate // file_rate - start, -(-high * rate // file_rate) - start) for low, high in self._gaps)
        return [(max(low, 0), min(high, num_samples)) for low, high in spans if high > 0 and low < num_samples]

    def _choose_channel(self, start: int, stop: int | None, is_speech: bool) -> int:
        if self._reader.num_channels == 1:
            return 0
        if self._powers is None:  # The pass that measures them all also keeps the likeliest.
            powers = ChannelPowers(self._reader.sample_rate)
            self._decode(0, map(powers.add, self._reader.blocks()))
            self._powers = powers
        return self._powers.choose(
            start / self.sample_rate, np.inf if stop is None else stop / self.sample_rate, is_speech
        )

    def _decode(self, channel: int, blocks: Iterable[np.ndarray]) -> None:
        if self._error:  # A table can name a thousand parts of one damaged file.
            raise self._error.with_traceback(None)
        reader, num_frames, extremes = self._reader, 0, list[float]()
        if not 0 <= channel < reader.num_channels:
            raise IndexError("the file has no such channel")

        def samples() -> Iterator[np.ndarray]:
            nonlocal num_frames
            for block in blocks:
                yield (mono := np.ascontiguousarray(block[:, channel]))
                num_frames += len(mono)
                extremes.extend((mono.min(), mono.max()))

        try:
            track = self._open.enter_context(spooled(resample_blocks(samples(), reader.sample_rate, self.sample_rate)))
        except DecodeError as error:
            self._error = error
            raise
        self._gaps, shape = reader.gaps, (reader.sample_rate, num_frames, reader.num_channels)
        info = AudioInfo(*shape, channel, _peak_to_peak(extremes), reader.is_16_bit, reader.encoded_rate)
        self._channels[channel] = track.stretch(0, num_frames * self.sample_rate // reader.sample_rate), info


def _peak_to_peak(extremes: list[float]) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.ptp(np.array(extremes or [0], np.float64)))


def read_whole(
    file: AudioFile, sample_rate: int, channel: int | None = None, is_speech: bool = False
) -> tuple[np.ndarray, AudioInfo]:
    with DecodedAudio(file, sample_rate) as audio:
        track, info = audio.whole(channel, is_speech)
        return track[:], info


def read_scanned(file: IO[bytes], info: AudioInfo) -> np.ndarray:
    """The channel that the scan gave `info` for, whole and at the file's own rate.

    The scan has checked these bytes, so libsndfile may read 16-bit FLAC and WAV, which takes it less time.
    """
    file.seek(0)
    if info.is_16_bit and file.read(4) in (b"fLaC", b"RIFF"):
        file.seek(0)
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as sound:
            # It stops at a join, and believes a placeholder for the length.
            if (sound.subtype, sound.frames, sound.channels) == ("PCM_16", info.num_frames, info.num_channels):
                samples = sound.read(dtype="int16", always_2d=True)[:, info.channel]
                if len(samples) == info.num_frames:
                    return as_float([samples])
    return read_whole(file, info.sample_rate, info.channel)[0]


def read_part(
    file: AudioFile, channel: int | None, start: int, num_samples: int | None, sample_rate: int, is_speech: bool = False
) -> tuple[np.ndarray, AudioInfo]:
    with DecodedAudio(file, sample_rate) as audio:
        track, info = audio.part(channel, start, num_samples, is_speech)
        return track[:], info
