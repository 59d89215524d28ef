"""What `mix.distortions` does to an input: for each kind, its draws, its effect and the trace that it leaves.

Every effect keeps the length and the timing, and commutes with a gain. They are not audiomentations' transforms,
which draw from the global generators as they run: here the plan draws, and the same draws give the same audio.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import soxr
from scipy import fft

from ...recipes.distortions import (
    BandLimitKeys,
    ClippingKeys,
    CodecFormat,
    CodecKeys,
    Distortions,
    EqualisationKeys,
    PacketLossKeys,
    Resampler,
)
from ...recipes.fields import Choices
from ...recipes.seeding import digest
from .dice import QuickDice, draw_count, draw_value
from .lossy_codecs import FORMATS, transcode
from .mixing import peak_of, power

Record = dict[str, Any]  # An entry of a sample's `distortions`.

# Silence around the audio, so that a filter's ringing neither wraps round nor is cut short.
MARGIN_SECONDS = 0.25
LOWEST_CENTRE_HZ = 60
# Where most of a sample is silence, a quantile lies in it, and clipping there would leave nothing.
LOWEST_CLIP = 0.01
BANDWIDTH_STEP_HZ = 50
# The audit allows this share of the power beyond a resampler's transition band, beside the rounding to 16 bits.
TRANSITION, STOPBAND_POWER, ROUNDING_POWER = 1.25, 1e-4, 0.15


class Size(NamedTuple):
    num_samples: int
    sample_rate: int


@dataclass(frozen=True)
class Effect(ABC):
    """One distortion, with all of its draws made."""

    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def draw(cls, keys: Any, size: Size, rng: QuickDice) -> Self: ...

    @abstractmethod
    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        """The distorted audio, and what the record says beyond the draws."""

    @staticmethod
    def contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
        """What shows that stored audio did not end with this distortion, for the kinds that leave a sure trace."""
        return None


@dataclass(frozen=True)
class Band:
    centre_hz: int
    gain_db: float
    width_octaves: float  # Between the points of half the gain.


@dataclass(frozen=True)
class Equalisation(Effect):
    kind = "equalisation"
    bands: tuple[Band, ...]

    @classmethod
    def draw(cls, keys: EqualisationKeys, size: Size, rng: QuickDice) -> Self:
        def band() -> Band:
            centre_hz = LOWEST_CENTRE_HZ * (size.sample_rate / 2 / LOWEST_CENTRE_HZ) ** rng.random()
            return Band(round(centre_hz), draw_value(keys.gain_db, rng), draw_value(keys.width_octaves, rng))

        return cls(tuple(band() for _ in range(draw_count(keys.bands, rng))))

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        spectrum, hertz, length = _spectrum(audio, sample_rate)
        octaves = np.log2(hertz.clip(min=1))
        gain_db = sum(
            band.gain_db * 0.5 ** (2 * (octaves - math.log2(band.centre_hz)) / band.width_octaves) ** 2
            for band in self.bands
        )
        shaped = fft.irfft(spectrum * 10 ** (gain_db / 20), length)[: len(audio)]
        makeup_db = round(10 * math.log10(power(audio) / power(shaped)), 2)
        return shaped * 10 ** (makeup_db / 20), {"makeup_db": makeup_db}


@dataclass(frozen=True)
class Clipping(Effect):
    kind = "clipping"
    lower_quantile: float
    upper_quantile: float

    @classmethod
    def draw(cls, keys: ClippingKeys, size: Size, rng: QuickDice) -> Self:
        return cls(draw_value(keys.lower_quantile, rng, 4), draw_value(keys.upper_quantile, rng, 4))

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        low, high = np.quantile(audio, [self.lower_quantile, self.upper_quantile])
        lowest = LOWEST_CLIP * peak_of(audio)
        clipped = audio.clip(min(low, -lowest), max(high, lowest))
        return clipped, {"clipped_samples": int(np.count_nonzero(clipped != audio))}

    @staticmethod
    def contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
        count = np.count_nonzero((pcm == pcm.min()) | (pcm == pcm.max()))
        is_clipped = count >= record["clipped_samples"]
        return None if is_clipped else f"{count:,} samples are at its limits, not {record['clipped_samples']:,}"


@dataclass(frozen=True)
class BandLimit(Effect):
    kind = "band_limit"
    bandwidth_hz: float
    resampler: Resampler

    @classmethod
    def draw(cls, keys: BandLimitKeys, size: Size, rng: QuickDice) -> Self:
        given, nyquist_hz = keys.bandwidth_hz, size.sample_rate / 2
        if isinstance(given, Choices):
            bandwidth_hz = rng.choice([hertz for hertz in given.choices if hertz < nyquist_hz])
        else:
            # In steps, since a polyphase filter grows with the terms of the two rates' ratio.
            steps = int((min(given[1], nyquist_hz - 1) - given[0]) / BANDWIDTH_STEP_HZ)
            bandwidth_hz = given[0] + BANDWIDTH_STEP_HZ * rng.randint(0, steps)
        return cls(bandwidth_hz, rng.choice(keys.resamplers))

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        if self.resampler == "fft":
            spectrum, hertz, length = _spectrum(audio, sample_rate)
            return fft.irfft(spectrum * (hertz < self.bandwidth_hz), length)[: len(audio)], {}
        rate, margin = round(2 * self.bandwidth_hz), round(MARGIN_SECONDS * sample_rate)
        narrow = self._resample(np.pad(audio, margin), sample_rate, rate)
        return self._resample(narrow, rate, sample_rate)[margin : margin + len(audio)], {}

    def _resample(self, audio: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
        if self.resampler != "polyphase":
            return soxr.resample(audio, from_rate, to_rate, self.resampler)
        from scipy.signal import resample_poly  # Slow to import, and most builds never need it.

        return resample_poly(audio, to_rate, from_rate)

    @staticmethod
    def contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
        windowed = pcm * np.hanning(len(pcm))
        spectrum, hertz, length = _spectrum(windowed, sample_rate)
        beyond = 2 * np.sum(np.abs(spectrum[hertz > TRANSITION * record["bandwidth_hz"]]) ** 2) / length / len(pcm)
        is_limited = beyond <= STOPBAND_POWER * power(pcm) + ROUNDING_POWER
        return None if is_limited else f"it has sound above {record['bandwidth_hz']:g} Hz"


@dataclass(frozen=True)
class Codec(Effect):
    kind = "codec"
    format: CodecFormat
    quality: float | None  # None for a codec of one bit rate.

    @classmethod
    def draw(cls, keys: CodecKeys, size: Size, rng: QuickDice) -> Self:
        name = rng.choice(keys.formats)
        return cls(name, draw_value(keys.quality, rng) if FORMATS[name].compression_level else None)

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        coded = transcode(audio, sample_rate, self.format, self.quality)
        return coded, {"sample_rate": FORMATS[self.format].rate_for(sample_rate)}


@dataclass(frozen=True)
class PacketLoss(Effect):
    kind = "packet_loss"
    rate: float  # Of the whole packets, as they were lost.
    packet_ms: float
    lost: tuple[tuple[int, int], ...]  # Each burst as [start, end), in samples.

    @classmethod
    def draw(cls, keys: PacketLossKeys, size: Size, rng: QuickDice) -> Self:
        rate, packet_ms = draw_value(keys.rate, rng, 4), draw_value(keys.packet_ms, rng)
        packet = round(packet_ms * size.sample_rate / 1000)
        num_packets = size.num_samples // packet
        num_lost = min(max(round(rate * num_packets), 1), num_packets // 2)
        bursts, left = [], num_lost
        while left:
            bursts.append(min(rng.randint(1, keys.max_burst), left))
            left -= bursts[-1]
        rng.shuffle(bursts)
        # Each burst has its own gap between the packets that arrive, so no two run together.
        gaps = sorted(rng.sample(range(num_packets - num_lost + 1), len(bursts)))
        lost, before = [], 0
        for gap, burst in zip(gaps, bursts, strict=True):
            lost.append(((gap + before) * packet, (gap + before + burst) * packet))
            before += burst
        return cls(round(num_lost / max(num_packets, 1), 4), packet_ms, tuple(lost))

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        received = audio.copy()
        for start, end in self.lost:
            received[start:end] = 0
        return received, {}

    @staticmethod
    def contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
        heard = (f"it has sound in samples {start} to {end}" for start, end in record["lost"] if pcm[start:end].any())
        return next(heard, None)


EFFECTS: dict[str, type[Effect]] = {own.kind: own for own in (Equalisation, Clipping, BandLimit, Codec, PacketLoss)}


def draw_effects(settings: Distortions, size: Size, *seed: object) -> tuple[Effect, ...]:
    """In the order to apply them. Each kind has its own generator, so a change to one leaves the others' draws."""
    drawn = []
    for kind, keys in settings.chosen.items():
        rng = QuickDice(digest(*seed, kind))
        if rng.random() < keys.probability:
            drawn.append((rng.random(), EFFECTS[kind].draw(keys, size, rng)))
    kept = [effect for _, effect in sorted(drawn, key=lambda lot: lot[0])][: settings.at_most]
    return tuple(kept if settings.order == "random" else (effect for _, effect in drawn if effect in kept))


def apply_effects(effects: tuple[Effect, ...], audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, list[Record]]:
    records = []
    for effect in effects:
        audio, measured = effect.apply(audio, sample_rate)
        records.append({"kind": effect.kind, **asdict(effect), **measured})
    return audio, records


def _spectrum(audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The spectrum with a margin, its frequencies, and the length of the transform."""
    length = fft.next_fast_len(len(audio) + round(MARGIN_SECONDS * sample_rate), real=True)
    return fft.rfft(audio, length), fft.rfftfreq(length, 1 / sample_rate), length
