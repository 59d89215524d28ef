"""Puts speech in a room, so that input and target share the direct path's timing, sign and level."""

import numpy as np
from scipy import fft

from ..recipes.reverberation import ARRIVAL_SECONDS, find_direct_path
from ..recipes.schema import Target

EARLY_SECONDS = 0.05
# Convolving in blocks that fit the CPU's cache is quicker than one transform, and lets a room keep its spectra.
BLOCK = 8192


class Room:
    def __init__(self, rir: np.ndarray, sample_rate: int) -> None:
        self._delay = delay = find_direct_path(rir, sample_rate)
        reach = round(ARRIVAL_SECONDS * sample_rate)
        offsets = np.arange(max(-2 * reach, -delay), min(2 * reach, len(rir) - delay))
        taps = np.sin(np.pi / 2 * np.minimum(2 - np.abs(offsets) / reach, 1)) ** 2 * rir[delay + offsets]
        self._sign, self._direct_correlation = np.sign(rir[delay]), np.correlate(taps, taps, "full")[len(taps) - 1 :]
        self._early, self._whole = rir[: delay + round(EARLY_SECONDS * sample_rate)].copy(), _spectra(rir, len(rir))

    def reverberate(self, speech: np.ndarray, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The speech in the room, and the target. In both, the direct path is `speech` as it was."""
        spectra = _spectra(speech, self._delay + len(speech), 1 / self.direct_gain(speech))

        def through(room: np.ndarray) -> np.ndarray:
            heard = spectra * room[0]
            for lag in range(1, min(len(room), len(spectra))):
                heard[lag:] += spectra[:-lag] * room[lag]
            blocks = fft.irfft(heard, overwrite_x=True)
            blocks[1:, :BLOCK] += blocks[:-1, BLOCK:]
            return blocks[:, :BLOCK].ravel()[self._delay : self._delay + len(speech)]

        reverberant = through(self._whole)
        if target == "early":
            return reverberant, through(_spectra(self._early, len(self._early)))
        return reverberant, speech if target == "direct" else reverberant

    def direct_gain(self, speech: np.ndarray) -> float:
        """Signed, and for this speech: a real arrival is spread over several taps, and its peak can be 10 dB off."""
        # The energy of the speech through those taps, from the two autocorrelations: quicker than filtering it.
        of_taps = self._direct_correlation[: len(speech)]
        of_speech = np.array([speech[lag:] @ speech[: len(speech) - lag] for lag in range(len(of_taps))])
        return float(self._sign * np.sqrt(2 * of_speech @ of_taps / of_speech[0] - of_taps[0]))


def _spectra(audio: np.ndarray, length: int, gain: float = 1.0) -> np.ndarray:
    """Of the blocks that cover `length` samples, each padded to twice its size."""
    padded = np.zeros(-(-length // BLOCK) * BLOCK, audio.dtype)
    np.multiply(audio, gain, out=padded[: len(audio)])
    return fft.rfft(padded.reshape(-1, BLOCK), 2 * BLOCK)
