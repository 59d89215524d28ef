"""Passes audio through one of libsndfile's lossy codecs, with no delay and no change of length."""

import io
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import soundfile

from ...manifests.audio.resampling import resample
from ...manifests.audio.streams import BLOCK_FRAMES, OPUS_RATES
from .mixing import peak_of

CodecFormat = Literal["mp3", "vorbis", "opus", "gsm", "mulaw"]

MP3_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
OPUS_KBPS, LIBSNDFILE_OPUS_KBPS = (6, 128), (6, 256)
# Codecs behave by level. This leaves room for a resampler's and a decoder's overshoot.
CODED_PEAK = 0.5
MARGIN_SECONDS = 0.05
# Opus's speech mode leaves a few samples of delay, of either sign, that its header does not declare.
LARGEST_LAG_SECONDS = 0.00025


class Format(NamedTuple):
    container: str
    subtype: str
    rates: tuple[int, ...]
    compression_level: Callable[[float], float] | None = None  # From the quality, if the codec has a choice.
    bitrate_mode: str | None = None

    def rate_for(self, sample_rate: int) -> int:
        return next((rate for rate in self.rates if rate >= sample_rate), self.rates[-1])


def _opus_level(quality: float) -> float:
    """libsndfile's levels are linear in the bit rate, so nearly all of them sound alike."""
    kbps = OPUS_KBPS[0] * (OPUS_KBPS[1] / OPUS_KBPS[0]) ** quality
    return float(np.interp(kbps, LIBSNDFILE_OPUS_KBPS, (1, 0)))


FORMATS: dict[CodecFormat, Format] = {
    # At a low constant bit rate, LAME has no room for the header that declares its delay.
    "mp3": Format("MP3", "MPEG_LAYER_III", MP3_RATES, lambda quality: 0.999 * (1 - quality), "VARIABLE"),
    "vorbis": Format("OGG", "VORBIS", MP3_RATES, lambda quality: 1 - quality),
    "opus": Format("OGG", "OPUS", OPUS_RATES, _opus_level),
    "gsm": Format("WAV", "GSM610", (8000,)),
    "mulaw": Format("WAV", "ULAW", (8000,)),
}


def transcode(audio: np.ndarray, sample_rate: int, name: CodecFormat, quality: float | None) -> np.ndarray:
    codec, margin, gain = FORMATS[name], round(MARGIN_SECONDS * sample_rate), CODED_PEAK / peak_of(audio)
    rate = codec.rate_for(sample_rate)
    level = codec.compression_level(quality) if codec.compression_level and quality is not None else None
    sent, encoded = resample(np.pad(gain * audio, margin), sample_rate, rate), io.BytesIO()
    with soundfile.SoundFile(
        encoded, "w", rate, 1, codec.subtype, None, codec.container, True, level, codec.bitrate_mode
    ) as file:
        for start in range(0, len(sent), BLOCK_FRAMES):  # One long write overflows the stack of Vorbis's encoder.
            file.write(sent[start : start + BLOCK_FRAMES])
    encoded.seek(0)
    received = resample(soundfile.read(encoded)[0], rate, sample_rate)
    reach = round(LARGEST_LAG_SECONDS * sample_rate)
    candidates = (received[start : start + len(audio)] for start in range(margin - reach, margin + reach + 1))
    return max(candidates, key=lambda candidate: candidate @ audio) / gain
