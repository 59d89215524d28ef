"""Our own kinds of distortion: for each, its keys, its draws, its effect and the trace that it leaves.

Each keeps the length and the timing, and commutes with a gain. The default ranges are the URGENT challenge's, where it
has one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Literal, Self

import numpy as np
import soxr
from pydantic import AfterValidator, Field
from scipy import fft

from ...recipes.distortions import RECORD_BYTES, DistortionKeys
from ...recipes.fields import Choices, Distribution, values_of, whole_numbers, within
from .distorting import Distortion, Record, Size, restore_power
from .draws import QuickRng, draw_count, draw_value
from .lossy_codecs import FORMATS, CodecFormat, transcode
from .mixing import peak_of, power

Resampler = Literal["soxr_hq", "soxr_lq", "polyphase", "fft"]

# Silence around the audio, so that a filter's ringing neither wraps round nor is cut short.
MARGIN_SECONDS = 0.25
LOWEST_CENTRE_HZ = 60
# Where most of a sample is silence, a quantile lies in it, and clipping there would leave nothing.
LOWEST_CLIP = 0.01
BANDWIDTH_STEP_HZ = 50
# The audit allows this share of the power beyond a resampler's transition band, beside the rounding to 16 bits.
TRANSITION, STOPBAND_POWER, ROUNDING_POWER = 1.25, 1e-4, 0.15
BAND_BYTES, BURST_BYTES = 65, 16


@dataclass(frozen=True)
class Band:
    centre_hz: int
    gain_db: float
    width_octaves: float  # Between the points of half the gain.


class EqualisationKeys(DistortionKeys):
    """Boosts and cuts bands of the input, at zero phase and unchanged power. Their centres are drawn from 60 Hz up."""

    bands: Annotated[Distribution, within(1, 32), AfterValidator(whole_numbers)] = Field(
        default=(1, 5), description="The number of bell curves."
    )
    gain_db: Annotated[Distribution, within(-40, 40)] = Field(
        default=(-12.0, 12.0), description="A curve's gain at its centre."
    )
    width_octaves: Annotated[Distribution, within(0.1, 10)] = Field(
        default=(0.5, 2.0), description="A curve's width at half its gain."
    )

    def record_bytes(self, seconds: float) -> float:
        return RECORD_BYTES + fmean(values_of(self.bands)) * BAND_BYTES


@dataclass(frozen=True)
class Equalisation(Distortion):
    kind = "equalisation"
    Keys = EqualisationKeys
    bands: tuple[Band, ...]

    @classmethod
    def draw(cls, keys: EqualisationKeys, size: Size, rng: QuickRng) -> Self:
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
        return restore_power(shaped, audio)


class ClippingKeys(DistortionKeys):
    """Clips the input at two quantiles of its samples, but at no less than 1% of its peak."""

    lower_quantile: Annotated[Distribution, within(0, 0.45)] = Field(default=(0.0, 0.1), description="The lower limit.")
    upper_quantile: Annotated[Distribution, within(0.55, 1)] = Field(default=(0.9, 1.0), description="The upper limit.")


@dataclass(frozen=True)
class Clipping(Distortion):
    kind = "clipping"
    Keys = ClippingKeys
    lower_quantile: float
    upper_quantile: float

    @classmethod
    def draw(cls, keys: ClippingKeys, size: Size, rng: QuickRng) -> Self:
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


class BandLimitKeys(DistortionKeys):
    """Resamples the input to twice the bandwidth and back. Only bandwidths under half the sample rate are drawn."""

    bandwidth_hz: Annotated[Distribution, within(500, 96_000)] = Field(
        default=Choices(choices=(4000, 8000, 11_025, 12_000, 16_000, 22_050)),
        description="The highest frequency that is kept. A range is drawn in steps of 50 Hz.",
    )
    resamplers: tuple[Resampler, ...] = Field(
        default=("soxr_hq", "soxr_lq", "polyphase", "fft"),
        min_length=1,
        description="One of them is drawn for each input.",
    )


@dataclass(frozen=True)
class BandLimit(Distortion):
    kind = "band_limit"
    Keys = BandLimitKeys
    bandwidth_hz: float
    resampler: Resampler

    @classmethod
    def draw(cls, keys: BandLimitKeys, size: Size, rng: QuickRng) -> Self:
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


class CodecKeys(DistortionKeys):
    """Passes the input through a lossy codec, with no delay."""

    formats: tuple[CodecFormat, ...] = Field(
        default=("mp3", "vorbis", "opus"), min_length=1, description="One is drawn. `gsm` and `mulaw` run at 8 kHz."
    )
    quality: Annotated[Distribution, within(0, 1)] = Field(
        default=(0.0, 1.0),
        description="From 0 to 1, MP3 runs from V9.99 to V0, Vorbis from q0 to q10, and Opus from 6 to 128 kbit/s "
        "on a log scale. The other formats have one bit rate.",
    )


@dataclass(frozen=True)
class Codec(Distortion):
    kind = "codec"
    Keys = CodecKeys
    format: CodecFormat
    quality: float | None  # None for a codec of one bit rate.

    @classmethod
    def draw(cls, keys: CodecKeys, size: Size, rng: QuickRng) -> Self:
        name = rng.choice(keys.formats)
        return cls(name, draw_value(keys.quality, rng) if FORMATS[name].compression_level else None)

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        coded = transcode(audio, sample_rate, self.format, self.quality)
        return coded, {"sample_rate": FORMATS[self.format].rate_for(sample_rate)}


class PacketLossKeys(DistortionKeys):
    """Sets bursts of the input's packets to zero, as a poor connection does."""

    rate: Annotated[Distribution, within(0.001, 0.5)] = Field(
        default=(0.05, 0.25), description="The share of packets that is lost."
    )
    packet_ms: Annotated[Distribution, within(1, 50)] = Field(default=(20.0, 20.0), description="A packet's length.")
    max_burst: int = Field(default=10, ge=1, le=1000, description="The most packets that are lost in a row.")

    def record_bytes(self, seconds: float) -> float:
        lost_packets = seconds * 1000 / fmean(values_of(self.packet_ms)) * fmean(values_of(self.rate))
        return RECORD_BYTES + lost_packets / fmean((1, self.max_burst)) * BURST_BYTES


@dataclass(frozen=True)
class PacketLoss(Distortion):
    kind = "packet_loss"
    Keys = PacketLossKeys
    rate: float  # Of the whole packets, as they were lost.
    packet_ms: float
    lost: tuple[tuple[int, int], ...]  # Each burst as [start, end), in samples.

    @classmethod
    def draw(cls, keys: PacketLossKeys, size: Size, rng: QuickRng) -> Self:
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
        faults = (f"it has sound in samples {start} to {end}" for start, end in record["lost"] if pcm[start:end].any())
        return next(faults, None)


def _spectrum(audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The spectrum with a margin, its frequencies, and the length of the transform."""
    length = fft.next_fast_len(len(audio) + round(MARGIN_SECONDS * sample_rate), real=True)
    return fft.rfft(audio, length), fft.rfftfreq(length, 1 / sample_rate), length
