"""Recordings on their way through enhancement. What grows with their length is kept on disk."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np
import soxr

from ...common.errors import UserError
from ...recipes.schema import SHORTEST_SECONDS
from ..models.mel import MelConfig

BLOCK_SAMPLES = 1 << 16
SPOOL_MEMORY_BYTES = 1 << 21
LOWEST_RATE = 1000
# Each change of rate rounds the length, so the way back is given a little more than is needed.
SPARE_SAMPLES = 64
# Any stretch of sound has some mean. It is an offset from this share of the RMS, 40 dB down.
LEAST_OFFSET = 0.01
SHORTEST_MUTE_SAMPLES = 16


class Spool:
    """A float32 array that grows along its first axis, and reads as zeros beyond its end."""

    def __init__(self, file: IO[bytes], row_shape: tuple[int, ...]) -> None:
        self._file, self._row_shape, self._row_bytes = file, row_shape, 4 * math.prod(row_shape)

    def __len__(self) -> int:
        return self._file.seek(0, os.SEEK_END) // self._row_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        self._file.seek(start * self._row_bytes)
        size = (stop - start) * self._row_bytes
        data = bytearray(self._file.read(size).ljust(size, b"\0"))
        return np.frombuffer(data, np.float32).reshape(-1, *self._row_shape)

    def write(self, start: int, rows: np.ndarray) -> None:
        self._file.seek(start * self._row_bytes)
        self._file.write(rows.astype(np.float32, copy=False).tobytes())

    def append(self, rows: np.ndarray) -> None:
        self.write(len(self), rows)

    def add(self, start: int, rows: np.ndarray) -> None:
        self.write(start, self.read(start, start + len(rows)) + rows)


class Scratch(ExitStack):
    """Makes spools that last until it closes. Large ones are nameless files in `folder`, if there is one."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = None if folder is None else str(folder)

    def spool(self, *row_shape: int) -> Spool:
        limit = SPOOL_MEMORY_BYTES if self._folder else 0  # 0: never on disk.
        return Spool(self.enter_context(SpooledTemporaryFile(limit, dir=self._folder)), row_shape)


class ChannelTrack:
    """One channel. `noisy` is at the model's rate, and `enhanced` is at the recording's.

    The resamplers drop the input's top band. So the input goes round them, at the gain that this band is to have, and
    as much of `noisy` is taken out of what goes through them.
    """

    def __init__(self, sample_rate: int, mel: MelConfig, scratch: Scratch, input_share: float) -> None:
        self._input, self.noisy, self.enhanced = scratch.spool(), scratch.spool(), scratch.spool()
        # The sum of the windows' weighted mels, and in the last column the sum of the weights.
        self._generated = scratch.spool(mel.bands + 1)
        self.scratch, self.peak, self._energy, self._num_live = scratch, 0.0, 0.0, 1.0
        self._inward, self._outward = _resampler(sample_rate, mel.sample_rate), _resampler(mel.sample_rate, sample_rate)
        self.rate_ratio, self._num_vocoded, self._num_enhanced = sample_rate / mel.sample_rate, 0, 0
        self._offset = np.float32(0)
        self._input_share, self._shortest = input_share, SHORTEST_SECONDS * sample_rate

    @property
    def power(self) -> float:
        """Outside digital silence, so that padding does not move the level."""
        return self._energy / self._num_live

    def add_input(self, samples: np.ndarray) -> None:
        if not np.isfinite(samples).all():
            raise UserError("it holds samples that are not finite")
        self._input.append(samples)

    def finish_input(self, padding: int) -> None:
        """Fills `noisy`, without the DC offset, which would pass for loud noise and set the model's level."""
        starts = range(0, len(self._input), BLOCK_SAMPLES)
        count, total, energy = 0, 0.0, 0.0
        for start in starts:
            stop = min(start + BLOCK_SAMPLES, len(self._input))
            live = self._input.read(start, stop)[self._is_live(start, stop)].astype(np.float64)
            count, total, energy = count + len(live), total + live.sum(), energy + live @ live
        self._num_live = max(count, 1) / self.rate_ratio
        if count >= self._shortest and total**2 > LEAST_OFFSET**2 * energy * count:
            self._offset = np.float32(total / count)
        for start in starts:
            samples, offsets = self._split_input(start, min(start + BLOCK_SAMPLES, len(self._input)))
            self._add_noisy(samples)
            self.enhanced.append(self._input_share * offsets)
        self._add_noisy(np.zeros(padding, np.float32), last=True)

    def _split_input(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Those samples without their offsets, and the offsets."""
        offsets = self._offset * self._is_live(start, stop) if self._offset else np.zeros(stop - start, np.float32)
        return self._input.read(start, stop) - offsets, offsets

    def _is_live(self, start: int, stop: int) -> np.ndarray:
        """Which of the input's samples lie outside digital silence, which has no offset."""
        run, before = np.ones(SHORTEST_MUTE_SAMPLES), min(start, SHORTEST_MUTE_SAMPLES)
        samples = self._input.read(start - before, stop + len(run))
        return (np.convolve(np.convolve(samples != 0, run, "valid") == 0, run) == 0)[before : before + stop - start]

    def _add_noisy(self, samples: np.ndarray, last: bool = False) -> None:
        if self._inward:
            samples = self._inward.resample_chunk(np.ascontiguousarray(samples), last)
        if not np.isfinite(samples).all():
            raise UserError("it holds samples that are not finite")
        self._energy += float(np.square(samples, dtype=np.float64).sum())
        self.peak = max(self.peak, float(np.abs(samples).max(initial=0)))
        self.noisy.append(samples)

    def add_generated(self, start: int, mel: np.ndarray) -> None:
        """Cross-fades a window's mel, (frames, bands), with the others that cover its frames."""
        positions = np.arange(1, len(mel) + 1, dtype=np.float32)
        fade = np.minimum(positions, positions[::-1])[:, None]
        self._generated.add(start, np.hstack([fade * mel, fade]))

    def generated(self, start: int, stop: int) -> np.ndarray:
        sums = self._generated.read(start, stop)
        return sums[:, :-1] / sums[:, -1:]

    def add_enhanced(
        self, samples: np.ndarray, last: bool, top_gains: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        """`top_gains` are places, counted in samples from the first of these, and the top band's gains there."""
        if top_gains:
            first, stop = self._num_vocoded, self._num_vocoded + len(samples)
            gains = np.interp(np.arange(len(samples)), *top_gains).astype(np.float32)
            samples = samples - gains * self.noisy.read(first, stop)
            end = len(self._input) if last else math.ceil(stop * self.rate_ratio)
            for start in range(math.ceil(first * self.rate_ratio), end, BLOCK_SAMPLES):
                places = np.arange(start, min(start + BLOCK_SAMPLES, end))
                gains = np.interp(places / self.rate_ratio - first, *top_gains)
                self.enhanced.add(start, gains * self._split_input(start, start + len(places))[0])
        self._num_vocoded += len(samples)
        if self._outward:
            samples = self._outward.resample_chunk(np.pad(samples, (0, SPARE_SAMPLES if last else 0)), last)
        self.enhanced.add(self._num_enhanced, samples)
        self._num_enhanced += len(samples)


class SpooledRecording:
    def __init__(
        self, blocks: Iterable[np.ndarray], sample_rate: int, mel: MelConfig, scratch: Scratch, input_share: float
    ) -> None:
        """Reads all the `blocks`, which are float32 (samples, channels)."""
        if not sample_rate >= LOWEST_RATE:
            raise UserError(
                f"its sample rate is {sample_rate} Hz, and the lowest that can hold speech is {LOWEST_RATE}"
            )
        self.sample_rate, self.num_samples = sample_rate, 0
        self.tracks: list[ChannelTrack] = []
        for block in blocks:
            self.tracks = self.tracks or [ChannelTrack(sample_rate, mel, scratch, input_share) for _ in block.T]
            self.num_samples += len(block)
            for track, samples in zip(self.tracks, block.T, strict=True):
                track.add_input(samples)
        for track in self.tracks:
            track.finish_input(padding=max(fewest_samples(mel, sample_rate) - self.num_samples, 0))

    def enhanced_blocks(self, must_be_finite: bool = True) -> Iterator[np.ndarray]:
        """(samples, channels). A track that was left alone, as a silent one is, gives zeros."""
        for start in range(0, self.num_samples, BLOCK_SAMPLES):
            stop = min(start + BLOCK_SAMPLES, self.num_samples)
            block = np.stack([track.enhanced.read(start, stop) for track in self.tracks], axis=1)
            if must_be_finite and not np.isfinite(block).all():
                raise UserError("the model gave samples that are not finite")
            yield block


def fewest_samples(mel: MelConfig, sample_rate: int) -> int:
    """A shorter recording is padded to this."""
    return math.ceil(max(SHORTEST_SECONDS, 2 * mel.hop / mel.sample_rate) * sample_rate)


def _resampler(from_rate: int, to_rate: int) -> soxr.ResampleStream | None:
    return None if from_rate == to_rate else soxr.ResampleStream(from_rate, to_rate, 1)
