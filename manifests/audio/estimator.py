"""The screen's small network: from a power spectrum to its SNR, its speech, its overlap and its C50.

`noisemill.training.screen` trains it on these features. It runs in NumPy, so that the scan needs no torch.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ...common.file_hashes import read_sha256
from .spectrum import BIN_HZ

WEIGHTS = Path(__file__).with_name("estimator.npz")
# Up to 2 kHz every bin is a feature, so that harmonics show. Bands follow, and end below a resampler's edge at 16 kHz.
FINE_BINS, NUM_BINS = 81, 289
BAND_STARTS = np.geomspace(FINE_BINS, NUM_BINS, 21).round().astype(int)[:-1] - FINE_BINS
# An SNR counts rumble for less, since many clean recordings have some and it is hardly heard. At most it is
# 4.5 dB down, so that 10 dB of speech over nothing but rumble is still under the default limit.
BIN_WEIGHTS = np.square(1 - 1 / (1 + np.square(np.arange(NUM_BINS, dtype=np.float32) * BIN_HZ / 50))).clip(0.35)
SNR_BAND_STARTS = np.array([0, 2, 4, 7, 12, 22, 40, 81, 160])  # The network estimates an SNR in each of these bands.
# Power ratios to the loud frames: the floor of a bin's feature, and the least of a frame that has sound, or is audible.
FLOOR_POWER, SOUND_POWER, AUDIBLE_POWER = 1e-7, 1e-6, 10**-2.5
CONSTANT_LEAK = 1e-8
STRIDE = 2  # Frames of the spectrum in one step of the network.
DILATIONS = (1, 2, 4, 8)
CONTEXT_BLOCK = 2  # This block also gets the mean of all steps, which tells it of steady noise and of the room.
MOST_STEPS = 500  # At once, which bounds the memory.
LEAST_SNR_DB, MOST_SNR_DB = -20, 40
LEAST_C50_DB, MOST_C50_DB = -5.0, 30.0
C50_UNIT_DB = 10
TINY = 1e-20


class Estimates(NamedTuple):
    snr_db: float
    speech_share: float
    overlap_share: float
    c50_db: float


class Layer:
    """A dense layer with 8-bit weights.

    It rounds its input so that every sum is a whole number that float32 holds exactly. The result therefore does not
    depend on the order in which a BLAS, with any number of threads, adds.
    """

    def __init__(self, weights: np.ndarray, scales: np.ndarray, biases: np.ndarray) -> None:
        self.weights, self.scales, self.biases = np.ascontiguousarray(weights, np.float32), scales, biases
        self._levels = int(2**24 / np.abs(self.weights).sum(axis=0).max()) - 1

    @classmethod
    def quantised(cls, weights: np.ndarray, biases: np.ndarray) -> "Layer":
        """`weights` is (inputs, outputs)."""
        scales = (np.abs(weights).max(axis=0) / 127).astype(np.float32)
        return cls(np.rint(weights / scales), scales, biases.astype(np.float32))

    def __call__(self, inputs: np.ndarray, dilation: int = 0) -> np.ndarray:
        """With a dilation, each step is joined by those that far before and after it."""
        unit = max(float(np.abs(inputs).max()), TINY) / self._levels
        whole = np.rint(inputs * (1 / unit))
        if dilation:
            taps = np.zeros((len(whole), 3, whole.shape[1]), np.float32)
            taps[dilation:, 0], taps[:, 1], taps[:-dilation, 2] = whole[:-dilation], whole, whole[dilation:]
            whole = taps.reshape(len(whole), -1)
        outputs = whole @ self.weights
        outputs *= self.scales * unit
        outputs += self.biases
        return outputs


def _combs(num_bins: int, count: int) -> Layer:
    """Each output is the depth of a log spectrum's ripple for one pitch, from 500 down to 62 Hz."""
    hertz = np.arange(1, num_bins + 1)[:, None] * BIN_HZ
    taper = np.cos(np.pi / 2 * hertz / hertz[-1]) * np.minimum(hertz / 150, 1)
    combs = taper * np.cos(2 * np.pi * hertz * np.linspace(1 / 500, 1 / 62, count))
    return Layer.quantised((combs - taper * combs.sum(axis=0) / taper.sum()) * 10 / taper.sum(), np.zeros(count))


_COMBS = _combs(FINE_BINS - 1, 96)
NUM_FEATURES = STRIDE * (FINE_BINS - 1 + len(BAND_STARTS) + 2)


def band_powers(power: np.ndarray) -> np.ndarray:
    """The weighted power in (steps, bands), from (frames, NUM_BINS)."""
    return np.add.reduceat((power[::STRIDE] + power[1::STRIDE]) * BIN_WEIGHTS, SNR_BAND_STARTS, axis=1)


def loud_power(powers: np.ndarray) -> float:
    """The mean of those above the mean, which pauses hardly move."""
    return float(powers[powers >= min(powers.mean(), powers.max())].mean()) + TINY


def features(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(steps, NUM_FEATURES) and the bands' powers over the loud steps', from (frames, NUM_BINS). No gain moves them."""
    loud = loud_power((powers := band_powers(power)).sum(axis=1))
    columns: np.ndarray = np.empty((len(power), NUM_FEATURES // STRIDE), np.float32)
    columns[:, : FINE_BINS - 1] = power[:, 1:FINE_BINS]
    columns[:, FINE_BINS - 1 : -2] = np.add.reduceat(power[:, FINE_BINS:], BAND_STARTS, axis=1)
    columns[:, -2:] = 0
    columns = np.log(columns * (STRIDE / loud) + FLOOR_POWER) * 0.25 + 2.5  # About -1.5 to 2.5.
    ripples = _COMBS(columns[:, : FINE_BINS - 1])
    best = ripples.argmax(axis=1)
    columns[:, -2], columns[:, -1] = ripples[np.arange(len(best)), best] - 1, best / 24 - 2
    return columns.reshape(-1, NUM_FEATURES), powers / loud


def summary(inputs: np.ndarray, has_sound: np.ndarray) -> np.ndarray:
    """Each feature's mean and spread over time, in which a steady noise shows."""
    frames = (inputs[has_sound] if has_sound.any() else inputs).reshape(-1, NUM_FEATURES // STRIDE)
    mean = frames.mean(axis=0)
    return np.concatenate([mean, 3 * np.abs(frames - mean).mean(axis=0) - 1])[None]


@cache
def weights_hash() -> str:
    return read_sha256(WEIGHTS)


@cache
def _layers() -> dict[str, Layer]:
    with np.load(WEIGHTS) as arrays:
        names = {key.rpartition(".")[0] for key in arrays}
        return {name: Layer(*(arrays[f"{name}.{part}"] for part in ("weights", "scales", "biases"))) for name in names}


def run_network(inputs: np.ndarray, has_sound: np.ndarray, layers: dict[str, Layer]) -> np.ndarray:
    """For each step: the logits of speech and of overlap, the C50 in its unit, and the log of each band's SNR."""
    hidden = layers["stem"](inputs) + layers["summary"](summary(inputs, has_sound))
    hidden = layers["narrow"](np.maximum(hidden, 0, out=hidden))
    for number, dilation in enumerate(DILATIONS):
        update = layers[f"blocks.{number}"](hidden, dilation)
        if number == CONTEXT_BLOCK and has_sound.any():
            update += layers["context"](hidden[has_sound].mean(axis=0, keepdims=True))
        hidden += np.maximum(update, 0, out=update)
    return layers["head"](hidden)


def estimate(power: np.ndarray) -> Estimates:
    """From what `power_spectrum` gives, at any rate."""
    power = power[:, :NUM_BINS]
    if len(power) < STRIDE or power.shape[1] < NUM_BINS:
        power = np.pad(power, ((0, max(STRIDE - len(power), 0)), (0, NUM_BINS - power.shape[1])))
    power = power[: len(power) // STRIDE * STRIDE]
    # Taking away the mean turns digital silence into a constant, which leaks into the first bin and no other.
    if (is_constant := power[:, 2:6].sum(axis=1) < CONSTANT_LEAK * power[:, 1]).any():
        power = power * ~is_constant[:, None]
    inputs, powers = features(power)
    size = -(-len(powers) // -(-len(powers) // MOST_STEPS))
    pieces = (slice(start, start + size) for start in range(0, len(powers), size))
    has_sound, is_audible = (levels := powers.sum(axis=1)) > SOUND_POWER, levels > AUDIBLE_POWER
    outputs = np.concatenate([run_network(inputs[piece], has_sound[piece], _layers()) for piece in pieces], dtype=float)
    shares = expit(outputs)
    speech_power, noise_power = (powers * shares[:, 3:]).sum(), (powers * (1 - shares[:, 3:])).sum()
    speech = shares[:, 0] * is_audible
    num_speech = speech.sum() + TINY
    return Estimates(
        snr_db=float(10 * np.log10(bounded_snr(speech_power, noise_power + TINY))),
        speech_share=float(num_speech / max(is_audible.sum(), 1)),
        overlap_share=float((speech * shares[:, 1]).sum() / num_speech),
        c50_db=min(max(float(C50_UNIT_DB * (speech * outputs[:, 2]).sum() / num_speech), LEAST_C50_DB), MOST_C50_DB),
    )


def bounded_snr(speech: Any, noise: Any) -> Any:
    """The ratio of two powers, which levels off at the least and the most SNR. They may be tensors."""
    return (speech + 10 ** (LEAST_SNR_DB / 10) * noise) / (noise + 10 ** (-MOST_SNR_DB / 10) * speech)
