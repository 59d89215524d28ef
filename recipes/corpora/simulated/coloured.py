"""Simulated noise of many colours: a slope, with bumps and dips, whose level and colour may drift."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...fields import Distribution, value_at, within
from .source import SimulatedSource

# The slope starts here. Brown noise would otherwise spend its power, and the SNR, where nobody hears it.
KNEE_HZ, LOWEST_HZ = 100, 30
MOST_BUMPS, BUMP_DB, BUMP_OCTAVES = 5, 15, (0.15, 1.5)
SLOPES_DB = (-9.0, 3.0)
STEADY_SHARE = 0.35
DRIFT_HZ, DRIFT_DB = (0.1, 4.0), (1.0, 6.0)  # How often the level changes, and its standard deviation.
RUMBLE_HZ, RUMBLE_SLOPE_DB = (8, 160), (9, 36)  # Its corner, and its fall for each octave above that.
HUM_SHARE, MAINS_HZ, HUM_HARMONICS = 0.15, (50, 60), 12


class ColouredSource(SimulatedSource):
    """Simulated noise, such as hiss, rumble and the drone of fans. Each recording is a group of its own, with a slope
    and a few bumps or dips, and most of them drift in level. Noises are drawn by group, so 200 of these beside 800
    recorded ones are the noise of a fifth of the samples.
    """

    stem = "noise"
    subtype = "PCM_16"
    role: Literal["noise"]
    count: int = Field(
        default=100,
        ge=1,
        le=100_000,
        description="How many recordings to simulate. A higher count keeps the earlier ones.",
    )
    seconds: float = Field(default=15.0, ge=1, le=600, description="The length of each recording.")
    slope_db: Annotated[Distribution, within(-12, 12)] = Field(
        default=SLOPES_DB,
        description="The change in power density for each octave above 100 Hz: 0 is white, -3 pink and -6 brown.",
    )

    @property
    def num_files(self) -> int:
        return self.count

    def simulate(self, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
        return varied_noise(round(self.seconds * sample_rate), sample_rate, rng, self.slope_db)


def varied_noise(
    num_samples: int, sample_rate: int, rng: np.random.Generator, slopes_db: Distribution = SLOPES_DB
) -> np.ndarray:
    slope_db = value_at(slopes_db, rng.random())
    if rng.random() < STEADY_SHARE:
        return coloured_noise(num_samples, sample_rate, slope_db, rng)
    # Two layers that drift apart change the colour as well as the level.
    first, second = (
        coloured_noise(num_samples, sample_rate, slope_db, rng) * _drift(num_samples, sample_rate, rng)
        for _ in range(2)
    )
    return first + rng.random() * second


def coloured_noise(num_samples: int, sample_rate: int, slope_db: float, rng: np.random.Generator) -> np.ndarray:
    """Steady, and of a power of 1."""
    hertz = np.fft.rfftfreq(num_samples, 1 / sample_rate)
    octaves = np.log2(np.hypot(hertz, KNEE_HZ) / KNEE_HZ)
    gain_db = slope_db * octaves
    for _ in range(rng.integers(MOST_BUMPS + 1)):
        centre, width = rng.uniform(0, octaves[-1]), rng.uniform(*BUMP_OCTAVES)
        gain_db += rng.uniform(-BUMP_DB, BUMP_DB) * np.exp2(-((2 * (octaves - centre) / width) ** 2))
    gain = 10 ** (gain_db / 20) * hertz**2 / (hertz**2 + LOWEST_HZ**2)
    noise = np.fft.irfft(gain * rng.standard_normal(2 * len(hertz)).view(complex), num_samples)
    return noise / noise.std()


def rumble_or_hum(num_samples: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """As buildings, traffic and wiring make them, at no set level."""
    hertz = np.fft.rfftfreq(size := num_samples + -num_samples % 4096, 1 / sample_rate)
    if rng.random() < HUM_SHARE:
        gains, harmonics = np.zeros(len(hertz)), np.arange(1, HUM_HARMONICS + 1)
        bins = np.searchsorted(hertz[:-1], rng.choice(MAINS_HZ) * harmonics)
        gains[bins] = harmonics ** -rng.uniform(0.5, 2.5)
    else:
        corner = np.exp(rng.uniform(*np.log(RUMBLE_HZ)))
        gains = (1 + (hertz / corner) ** (rng.uniform(*RUMBLE_SLOPE_DB) / 3)) ** -0.5
        gains *= hertz / np.hypot(hertz, corner * rng.uniform(0.1, 1))
    rumble = np.fft.irfft(gains * rng.standard_normal(2 * len(hertz)).view(complex), size)[:num_samples]
    return rumble * _drift(num_samples, sample_rate, rng) ** rng.random()


def _drift(num_samples: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    positions = np.arange(num_samples) / sample_rate * np.exp(rng.uniform(*np.log(DRIFT_HZ))) + rng.random()
    knots_db = rng.uniform(*DRIFT_DB) * rng.standard_normal(int(positions[-1]) + 2).clip(-2.5, 2.5)
    return 10 ** (np.interp(positions, np.arange(len(knots_db)), knots_db) / 20)
