"""Wind on the microphone: gusts of rumble that push down whatever else it hears, and can overload it.

The record holds all that makes the wind again, so that the audit can take it out of stored audio.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import fft

from ...recipes.distortions import DistortionKeys
from ...recipes.fields import Distribution, within
from .distorting import Distortion, Record, Size
from .distortions import Clipping
from .draws import QuickRng, draw_value
from .mixing import power

FRAME_SECONDS = 0.005  # Of the compressor.
LOWEST_HZ, FLUTTER_HZ = 20, 12
CALM = 0.05  # The wind's strength between gusts, over that of the strongest.
RUSH_CORNER, RUSH_GAIN = 3, 0.4  # A brighter band, which rises faster than the rumble as a gust grows.
ROUNDING_STEPS = 0.6  # Above the most that storing in 16 bits moves a sample.
LEVEL_TOLERANCE = 0.005  # Of an RMS.
WIND_BYTES = 270


class WindKeys(DistortionKeys):
    """Adds simulated gusts of wind. They overload the microphone, so they also compress the input and may clip it."""

    snr_db: Annotated[Distribution, within(-20, 40)] = Field(
        default=(-10.0, 15.0), description="The input over the wind. The sample's `snr_db` counts no wind."
    )
    corner_hz: Annotated[Distribution, within(20, 1000)] = Field(
        default=(40.0, 300.0), description="The rumble falls by 12 dB an octave above it."
    )
    gusts_per_second: Annotated[Distribution, within(0.05, 10)] = Field(
        default=(0.3, 2.0), description="How often the wind swells and fades."
    )
    threshold_db: Annotated[Distribution, within(-20, 40)] = Field(
        default=(0.0, 10.0), description="Wind that is this far over the input's RMS turns the input down."
    )
    ratio: Annotated[Distribution, within(1, 100)] = Field(default=(1.0, 20.0), description="The compressor's ratio.")
    attack_ms: Annotated[Distribution, within(1, 1000)] = Field(
        default=(5.0, 100.0), description="The compressor's attack."
    )
    release_ms: Annotated[Distribution, within(1, 1000)] = Field(
        default=(5.0, 100.0), description="The compressor's release."
    )
    clip_probability: float = Field(default=0.75, ge=0, le=1, description="The share of windy inputs that also clip.")
    clip_at: Annotated[Distribution, within(0.1, 1)] = Field(
        default=(0.85, 1.0), description="Where it clips, as a share of the peak."
    )

    def record_bytes(self, seconds: float) -> float:
        return WIND_BYTES


class BeforeWind(NamedTuple):
    """The input as it was before the wind, in the stored audio's steps."""

    audio: np.ndarray
    most_error: float  # As an RMS.


@dataclass(frozen=True)
class Wind(Distortion):
    kind = "wind"
    Keys = WindKeys
    snr_db: float
    corner_hz: float
    gusts_per_second: float
    threshold_db: float
    ratio: float
    attack_ms: float
    release_ms: float
    clip_at: float  # 1 clips nothing.
    seed: int

    @classmethod
    def draw(cls, keys: WindKeys, size: Size, rng: QuickRng) -> Self:
        drawn = {
            field.name: draw_value(getattr(keys, field.name), rng) for field in fields(cls) if field.name != "seed"
        }
        if rng.random() >= keys.clip_probability:
            drawn["clip_at"] = 1.0
        return cls(**drawn, seed=rng.getrandbits(31))

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        wind, gain = self.blow(len(audio), sample_rate)
        wind_rms = math.sqrt(power(audio)) * 10 ** (-self.snr_db / 20)
        blown = audio * gain + wind_rms * wind
        clipped = blown.clip(self.clip_at * blown.min(), self.clip_at * blown.max()) if self.clip_at < 1 else blown
        return clipped, {
            "wind_db": round(10 * math.log10(wind_rms**2 / power(clipped)), 6),
            "most_compression_db": round(20 * math.log10(1 / gain.min()), 2),
            "clipped_samples": int(np.count_nonzero(clipped != blown)),
        }

    def blow(self, num_samples: int, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        """The wind at a power of 1, and the gain that it leaves the input at each sample."""
        bits = np.random.PCG64(self.seed)  # NumPy promises the same bits for good, and not the same distributions.
        hop = round(FRAME_SECONDS * sample_rate)
        times_s = np.arange(-(-num_samples // hop) + 1) * (hop / sample_rate)
        gusts = CALM + (1 - CALM) * _wander(bits, times_s * 2 * self.gusts_per_second) ** 2
        strength = _between_frames(gusts * (1 + _wander(bits, times_s * FLUTTER_HZ)) / 2, hop)
        size = fft.next_fast_len(len(strength), real=True)
        hertz = fft.rfftfreq(size, 1 / sample_rate).astype(np.float32)
        rumble, rush = (
            _band(bits, hertz, multiple * self.corner_hz, size)[: len(strength)] for multiple in (1, RUSH_CORNER)
        )
        wind = strength * (rumble + RUSH_GAIN * strength * rush)
        wind /= math.sqrt(power(wind[:num_samples].astype(np.float64)))
        gain = self._compress(np.square(wind).reshape(-1, hop).mean(axis=1), hop / sample_rate)
        return wind[:num_samples], _between_frames(gain, hop)[:num_samples]

    def _compress(self, frame_powers: np.ndarray, frame_s: float) -> np.ndarray:
        """The gain at each frame's edge, of a compressor whose side chain is the wind."""
        attack, release = (1 - math.exp(-1000 * frame_s / ms) for ms in (self.attack_ms, self.release_ms))
        levels = [level := float(frame_powers[0])]
        for frame_power in frame_powers.tolist():
            level += (attack if frame_power > level else release) * (frame_power - level)
            levels.append(level)
        excess = np.maximum(np.array(levels) * 10 ** (-(self.snr_db + self.threshold_db) / 10), 1)
        return excess ** ((1 / self.ratio - 1) / 2)

    @classmethod
    def undo(cls, record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> BeforeWind:
        """What was clipped is lost, and comes back as 0."""
        wind, gain = cls(**{field.name: record[field.name] for field in fields(cls)}).blow(len(pcm), sample_rate)
        share = 10 ** (record["wind_db"] / 20)
        audio = (pcm - share * math.sqrt(power(pcm)) * wind.astype(np.float64)) / gain
        if record["clipped_samples"]:
            audio[(pcm == pcm.min()) | (pcm == pcm.max())] = 0
        return BeforeWind(audio, ROUNDING_STEPS * math.sqrt(power((1 + share * np.abs(wind)) / gain)))

    @staticmethod
    def contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
        if fault := Clipping.contradiction(record, pcm, sample_rate):
            return fault
        before = Wind.undo(record, pcm, sample_rate)
        stated_rms = math.sqrt(power(pcm)) * 10 ** ((record["wind_db"] + record["snr_db"]) / 20)
        excess = math.sqrt(power(before.audio)) - stated_rms
        is_true = (excess if record["clipped_samples"] else abs(excess)) <= (
            before.most_error + LEVEL_TOLERANCE * stated_rms
        )
        return None if is_true else f"it does not hold that wind at {record['snr_db']:g} dB"


def _wander(bits: np.random.PCG64, positions: np.ndarray) -> np.ndarray:
    """A smooth curve from 0 to 1, which takes a new random value at about each whole position."""
    phase, *knots = bits.random_raw(int(positions[-1]) + 4) / 2.0**64
    whole, part = np.divmod(positions + phase, 1)
    return np.interp(whole + np.sin(np.pi / 2 * part) ** 2, np.arange(len(knots)), knots)


def _band(bits: np.random.PCG64, hertz: np.ndarray, corner_hz: float, size: int) -> np.ndarray:
    white = bits.random_raw(len(hertz)).view(np.int32).astype(np.float32).view(np.complex64)
    band = fft.irfft(white * (2.0**-31 * hertz / (hertz + LOWEST_HZ) / (1 + (hertz / corner_hz) ** 2)), size)
    return band / math.sqrt(power(band))


def _between_frames(edges: np.ndarray, hop: int) -> np.ndarray:
    """Straight lines from each frame's edge to the next, several times quicker than np.interp."""
    edges = edges.astype(np.float32)[:, None]
    return (edges[:-1] + np.diff(edges, axis=0) * (np.arange(hop, dtype=np.float32) / hop)).ravel()
