"""Puts speech in a room, so that input and target share the direct path's timing, sign and level."""

import math

import numpy as np
from scipy import fft
from scipy.linalg import hankel

from ...recipes.reverberation import ARRIVAL_SECONDS, find_direct_path, measure_room_band
from ...recipes.schema import Target
from .top_band import RINGING_SECONDS, top_gains, widen

EARLY_SECONDS = 0.05
# Blocks that fit the CPU's cache let a room keep its spectra: 0.6 ms for 6 s of speech, and 1.6 ms by fftconvolve.
BLOCK = 8192


class Room:
    def __init__(self, rir: np.ndarray, sample_rate: int, band_hz: float | None = None) -> None:
        """Above `band_hz`, which is measured unless it is given, the direct path passes speech as it is."""
        delay, band_hz = find_direct_path(rir, sample_rate), band_hz or measure_room_band(rir, sample_rate)
        self._sign, self._top = np.sign(rir[delay]), None
        if band_hz < sample_rate / 2:
            rir, delay = widen(rir, delay, sample_rate, band_hz)
            self._top = _TopPath(delay, sample_rate, band_hz)
        self._delay, reach = delay, round(ARRIVAL_SECONDS * sample_rate)
        offsets = np.arange(max(-2 * reach, -delay), min(2 * reach, len(rir) - delay))
        taps = np.sin(np.pi / 2 * np.minimum(2 - np.abs(offsets) / reach, 1)) ** 2 * rir[delay + offsets]
        self._across = hankel(np.correlate(taps, taps, "full")[len(taps) :]) if len(taps) > 1 else np.zeros((0, 0))
        # By Parseval's theorem, a block's energy through those taps is its power spectrum weighted by theirs.
        weights = np.abs(fft.rfft(taps, 2 * BLOCK)) ** 2 / BLOCK
        weights[[0, -1]] /= 2
        self._weights = np.repeat(weights, 2).astype(rir.dtype)  # For real and imaginary parts.
        self._early, self._whole = rir[: delay + round(EARLY_SECONDS * sample_rate)].copy(), _spectra(rir, len(rir))

    def reverberate(self, speech: np.ndarray, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The speech in the room, and the target. In both, the direct path is `speech` as it was."""
        spectra = _spectra(speech, self._delay + len(speech))
        scale = 1 / self._direct_gain(speech, spectra)

        def through(room: np.ndarray) -> np.ndarray:
            room = room * scale
            if self._top:
                room[: len(self._top.spectra)] += self._top.spectra
            convolved = spectra * room[0]
            for lag in range(1, min(len(room), len(spectra))):
                convolved[lag:] += spectra[:-lag] * room[lag]
            blocks = fft.irfft(convolved, overwrite_x=True)
            blocks[1:, :BLOCK] += blocks[:-1, BLOCK:]
            return blocks[:, :BLOCK].ravel()[self._delay : self._delay + len(speech)]

        reverberant = through(self._whole)
        if target == "early":
            return reverberant, through(_spectra(self._early, len(self._early)))
        return reverberant, speech if target == "direct" else reverberant

    def direct_gain(self, speech: np.ndarray) -> float:
        """Signed, and for this speech: a real arrival is spread over several taps, and its peak can be 10 dB off."""
        return self._direct_gain(speech, _spectra(speech, len(speech)))

    def _direct_gain(self, speech: np.ndarray, spectra: np.ndarray) -> float:
        parts = spectra.view(speech.dtype)
        powers = np.einsum("ij,ij->j", parts, parts)
        energy = float(powers @ self._weights)
        if self._top:  # Of the speech within the room's band. Here the blocks' edges are left out on both sides.
            return float(self._sign) * math.sqrt(energy / float(powers @ self._top.weights_below))
        # Where two blocks meet, the end of one rings on into the next.
        reach, edges = len(self._across), np.arange(BLOCK, len(speech), BLOCK)[:, None]
        after = edges + np.arange(reach)
        heads = np.where(after < len(speech), speech.take(after, mode="clip"), 0)
        energy += 2 * float(np.sum(speech[edges - 1 - np.arange(reach)] @ self._across * heads))
        return float(self._sign) * math.sqrt(energy / float(speech @ speech))


class _TopPath:
    """The direct path above a room's band. Unlike the rest of the room, it is not scaled to suit the speech."""

    def __init__(self, delay: int, sample_rate: int, band_hz: float) -> None:
        gains, margin = top_gains(2 * BLOCK, sample_rate, band_hz), round(RINGING_SECONDS * sample_rate)
        taps = np.pad(np.roll(fft.irfft(gains), margin)[: 2 * margin + 1], (delay - margin, 0))
        self.spectra, self.weights_below = _spectra(taps, len(taps)), np.repeat((1 - gains) ** 2 / BLOCK, 2)


def _spectra(audio: np.ndarray, length: int) -> np.ndarray:
    """Of the blocks that cover `length` samples, each padded to twice its size."""
    padded, (whole, rest) = np.zeros((-(-length // BLOCK), 2 * BLOCK), audio.dtype), divmod(len(audio), BLOCK)
    padded[:whole, :BLOCK] = audio[: whole * BLOCK].reshape(-1, BLOCK)
    padded[whole : whole + 1, :rest] = audio[whole * BLOCK :]
    return fft.rfft(padded, overwrite_x=True)
