"""Generated noises. Each call gives another recording of its kind."""

from collections.abc import Callable

import numpy as np


def _coloured(rng: np.random.Generator, time_s: np.ndarray, slope_db: float) -> np.ndarray:
    """Noise that falls by `slope_db` per octave, with broad random resonances."""
    frequencies = np.fft.rfftfreq(len(time_s), time_s[1])
    octaves = np.log2(np.maximum(frequencies, 60) / 60)
    gain_db = np.interp(octaves, np.arange(8), rng.normal(0, 4, 8)) - slope_db * octaves
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=len(time_s))) * 10 ** (gain_db / 20), len(time_s))
    return noise / noise.std()


def hiss(rng: np.random.Generator, time_s: np.ndarray) -> np.ndarray:
    return _coloured(rng, time_s, rng.uniform(0, 3))


def wind(rng: np.random.Generator, time_s: np.ndarray) -> np.ndarray:
    gusts = np.interp(time_s, np.linspace(0, time_s[-1], 16), rng.uniform(0.2, 1, 16))
    return gusts * _coloured(rng, time_s, rng.uniform(3, 6))


def engine(rng: np.random.Generator, time_s: np.ndarray) -> np.ndarray:
    pitch_hz, beat_hz = rng.uniform(40, 110), rng.uniform(4, 14)
    hum = sum(rng.random() / n * np.sin(2 * np.pi * (n * pitch_hz * time_s + rng.random())) for n in range(1, 25))
    return hum + (0.5 + 0.2 * np.sin(2 * np.pi * beat_hz * time_s)) * _coloured(rng, time_s, 3)


def rain(rng: np.random.Generator, time_s: np.ndarray) -> np.ndarray:
    drops = rng.exponential(size=len(time_s)) * (rng.random(len(time_s)) < rng.uniform(10, 60) * time_s[1])
    splashes = np.convolve(drops, np.exp(-time_s[:400] / 0.005))[: len(time_s)]
    return (0.4 + splashes) * _coloured(rng, time_s, rng.uniform(0, 3))


NOISES: tuple[Callable[[np.random.Generator, np.ndarray], np.ndarray], ...] = (hiss, wind, engine, rain)
