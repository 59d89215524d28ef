"""Voices, noises, rooms and microphones in more variety than a small corpus has."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage, signal

from ...manifests.audio.estimator import NUM_BINS
from ...manifests.audio.spectrum import BIN_HZ
from ...pipeline.samples.lossy_codecs import transcode
from ...pipeline.samples.mixing import blend, change_speed, peak_of, power
from ...pipeline.samples.rooms import Room
from ...recipes.corpora.simulated.coloured import rumble_or_hum
from ...recipes.reverberation import measure_c50
from .corpus import RATE

T = TypeVar("T")

LENGTH = 6 * RATE + 640  # Of the longest example.
TIME_S = np.arange(LENGTH, dtype=np.float32) / RATE
# A recording's own rumble would be labelled as speech.
ABOVE_RUMBLE = signal.butter(6, 65, "highpass", fs=RATE, output="sos").astype(np.float32)
VOCODER_WINDOW, VOCODER_HOP = np.hanning(513)[:-1].astype(np.float32), 256


def log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.random())


def pick(choices: Sequence[T], rng: Generator) -> T:
    return choices[int(rng.integers(len(choices)))]


def crop(audio: np.ndarray, length: int, rng: Generator) -> np.ndarray:
    """A stretch of it, or all of it somewhere in silence."""
    start = int(rng.integers(abs(len(audio) - length) + 1))
    return (
        audio[start : start + length] if len(audio) >= length else np.pad(audio, (start, length - len(audio) - start))
    )


def _white(length: int, rng: Generator) -> np.ndarray:
    return rng.standard_normal(length, np.float32)


def _wander(length: int, per_second: float, rng: Generator) -> np.ndarray:
    """A curve of about unit variance, with that many turns in a second."""
    knots = rng.normal(size=int(length / RATE * per_second) + 2)
    return np.interp(np.arange(length) * (per_second / RATE), np.arange(len(knots)), knots).astype(np.float32)


def _at_speed(audio: np.ndarray, speed: float, rng: Generator) -> np.ndarray:
    audio = crop(audio, min(len(audio), int(LENGTH * speed)), rng)
    return change_speed(audio, round(speed * 40) / 40, int(len(audio) / speed))


def _harmonics(pitch_hz: np.ndarray, gains: np.ndarray, rng: Generator) -> np.ndarray:
    """A periodic wave, read from a table of one period."""
    gains = gains[: int(RATE / 2 / pitch_hz.max())]
    period = fft.irfft(np.r_[0, gains * np.exp(1j * rng.uniform(0, rng.uniform(0, 6), len(gains)))], 8192)
    phase = (np.cumsum(pitch_hz, dtype=float) * (8192 / RATE)).astype(int) % 8192
    return (period / period.std()).astype(np.float32)[phase]


def _stft(audio: np.ndarray) -> np.ndarray:
    return fft.rfft(np.lib.stride_tricks.sliding_window_view(audio, 512)[::VOCODER_HOP] * VOCODER_WINDOW)


def _revoice(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """The same words at another pitch and pace, or whispered: their envelope on a made-up source."""
    envelope = np.sqrt(ndimage.uniform_filter1d(np.abs(_stft(speech)) ** 2, 9).clip(0))
    pace = np.exp(0.3 * rng.normal(size=len(envelope) // 8 + 1)).repeat(24) * rng.uniform(0.55, 1.15)
    positions = np.cumsum(pace)[: LENGTH // VOCODER_HOP]
    envelope = envelope[positions[positions < len(envelope)].astype(int)]
    length = (len(envelope) + 1) * VOCODER_HOP
    octaves = rng.uniform(0.08, 0.35) * _wander(length, rng.uniform(2, 7), rng) + 0.012 * _wander(length, 60, rng)
    pitch_hz = (log_uniform(85, 480, rng) * 2**octaves).clip(60, 700)
    pulses = _harmonics(pitch_hz, np.ones(130), rng)
    low, high = envelope[:, 3:32].sum(axis=1), envelope[:, 96:].sum(axis=1)
    is_voiced = (low > 0.5 * high) & (low > 0.03 * low.max()) & (rng.random() > 0.08)
    breath = np.where(is_voiced[:, None], np.linspace(0.03, rng.uniform(0.2, 1.5), 257).clip(max=1), 1)
    source = np.sqrt(1 - breath**2) * _stft(pulses) + breath * _stft(_white(length, rng))
    frames = fft.irfft((source * envelope).astype(np.complex64))
    return (frames[1:, :VOCODER_HOP] + frames[:-1, VOCODER_HOP:]).ravel()


def make_voice(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Clean speech of one person."""
    kind = rng.random()
    speed = 1 if kind < 0.2 else rng.uniform(0.8, 1.25) if kind < 0.83 else rng.uniform(1.25, 2.4)
    voice = _at_speed(signal.sosfilt(ABOVE_RUMBLE, speech), speed, rng)
    if speed < 1.25 and rng.random() < 0.25:
        voice = _revoice(voice, rng)
    voice = voice[: len(voice) // 160 * 160]
    level = ndimage.uniform_filter1d(voice.reshape(-1, 160).var(axis=1), 5).clip(0) / power(voice)
    if rng.random() < 0.3:  # Quiet pauses, as in a studio or behind a gate.
        gains = np.minimum(level / log_uniform(1e-3, 3e-2, rng), 1) ** rng.uniform(0.3, 1)
        voice = voice * ndimage.uniform_filter1d(gains.repeat(160), 160)
    if rng.random() < 0.2:  # No pauses.
        voice = voice[(ndimage.maximum_filter1d(level, 3) > 0.02).repeat(160)]
    if rng.random() < 0.3:
        voice = voice * np.exp(0.5 * _wander(len(voice), 2, rng))
    if rng.random() < 0.15:  # Compressed, as by a limiter.
        smooth = ndimage.uniform_filter1d(np.square(voice), 800).clip(0) / power(voice)
        voice = voice * (smooth + 0.1) ** -rng.uniform(0.1, 0.4)
    if rng.random() < 0.08:
        voice = np.tanh(voice * (log_uniform(1, 8, rng) / peak_of(voice)))
    if rng.random() < 0.03:
        voice = transcode(voice, RATE, "mp3" if rng.random() < 0.6 else "opus", rng.uniform(0.3, 0.8))
    return (voice / np.sqrt(power(voice))).astype(np.float32)


def make_room(rng: Generator) -> tuple[Room, float]:
    """A direct path, reflections that grow denser, and a tail whose highs fade first. With its C50."""
    rt60_s = log_uniform(0.12, 2.8, rng)
    time_s = TIME_S[: int(min(rt60_s, 1.5) * RATE)]
    density = np.minimum((time_s / (rt60_s * rng.uniform(0.02, 0.15))) ** 2 + 0.01, 1)
    echoes = _white(len(time_s), rng) * (rng.random(len(time_s)) < density) / np.sqrt(density)
    lows = signal.lfilter(*signal.butter(1, log_uniform(400, 4000, rng), fs=RATE), echoes)
    tail = lows * 1e-3 ** (time_s / rt60_s) + (echoes - lows) * 1e-3 ** (time_s / rt60_s / rng.uniform(0.4, 1.1))
    tail[: rng.integers(20, 60 + int(150 * rt60_s))] = 0
    rir = tail * 10 ** (rng.uniform(-16, 10) / 20) / np.linalg.norm(tail)
    rir[0] = max(1, peak_of(rir))
    rir = np.pad(rir, (32, 0)).astype(np.float32)
    return Room(rir, RATE, RATE / 2), measure_c50(rir, RATE)


def make_response(rng: Generator) -> np.ndarray:
    """A microphone's or a voice's gain in each bin."""
    hertz = np.maximum(np.arange(NUM_BINS) * BIN_HZ, 10)
    octaves = np.log2(hertz / 500)
    gain_db = (
        np.interp(octaves, np.linspace(-4, 4, 9), rng.normal(0, rng.uniform(0, 6), 9)) + rng.normal(0, 2) * octaves
    )
    high_pass = 1 / np.sqrt(1 + (log_uniform(10, 300, rng) / hertz) ** 4) if rng.random() < 0.5 else 1
    return (10 ** (gain_db / 20) * high_pass).astype(np.float32)


def _coloured(rng: Generator) -> np.ndarray:
    """From hiss to the rumble of a bus, steady or swelling."""
    hertz = fft.rfftfreq(size := fft.next_fast_len(LENGTH, real=True), 1 / RATE) + 1
    bumps_db = np.interp(np.log2(hertz), np.linspace(3, 13, 24), rng.normal(0, rng.uniform(0, 6), 24))
    gains = 10 ** (bumps_db / 20) / (1 + hertz / log_uniform(15, 1000, rng)) ** rng.uniform(-0.3, 2.2)
    noise = fft.irfft(_white(2 * len(hertz), rng).view(np.complex64) * gains.astype(np.float32), size)[:LENGTH]
    return noise * np.exp(pick([0, 0, 0.2, 0.6], rng) * _wander(LENGTH, log_uniform(0.5, 10, rng), rng))


def _hum(rng: Generator) -> np.ndarray:
    """Of the mains, a motor or a whine."""
    pitch_hz = pick([50, 60, 50, 60, 100, 120, log_uniform(30, 400, rng), log_uniform(300, 5000, rng)], rng)
    numbers = np.arange(1, pick([1, 3, 6, 12, 40, 100], rng) + 1)
    gains = np.exp(rng.normal(0, rng.uniform(0, 1.2), len(numbers))) / numbers ** rng.uniform(0, 2)
    return _harmonics(pitch_hz * (1 + pick([0, 0, 0.01], rng) * _wander(LENGTH, 1, rng)), gains, rng)


def _music(rng: Generator) -> np.ndarray:
    """Up to three instruments, whose notes are held or fade."""
    music, beat = np.zeros(LENGTH, np.float32), int(log_uniform(0.12, 1, rng) * RATE)
    for _ in range(rng.integers(1, 4)):
        length = beat * int(rng.integers(1, 3))
        notes_hz = log_uniform(60, 700, rng) * 2 ** (rng.integers(0, 13, LENGTH // length + 1) / 12)
        pitch_hz = notes_hz.repeat(length)[:LENGTH] * (1 + pick([0, 0, 0.008], rng) * np.sin(35 * TIME_S))
        note = np.exp(-TIME_S[:length] * rng.uniform(0, 8)) * signal.windows.tukey(length, 0.05)
        gains = rng.random(30) / np.arange(1, 31) ** rng.uniform(0.7, 2.5)
        music += np.resize(note, LENGTH) * _harmonics(pitch_hz, gains, rng)
    return music


def _clatter(rng: Generator) -> np.ndarray:
    """Knocks, keys and dishes."""
    clatter = np.zeros(LENGTH + 4000, np.float32)
    for _ in range(3):
        rings = np.sin(2 * np.pi * log_uniform(60, 3000, rng) * rng.uniform(1, 2.5, (4, 1)) * TIME_S[:4000]).sum(axis=0)
        hit = (rings * rng.random() + _white(4000, rng) * rng.random() ** 2) * np.exp(
            -TIME_S[:4000] * rng.uniform(15, 200)
        )
        for start in rng.integers(LENGTH, size=int(log_uniform(2, 30, rng))):
            clatter[start : start + 4000] += hit * np.exp(rng.normal(0, 0.7))
    return clatter[:LENGTH]


def _looped(audio: np.ndarray, rng: Generator) -> np.ndarray:
    return np.resize(np.roll(audio, rng.integers(len(audio))), LENGTH)


def make_noise(
    recorded: Sequence[np.ndarray], voices: Sequence[np.ndarray], rooms: Sequence[Room], rng: Generator
) -> np.ndarray:
    """One to three kinds together. A crowd's murmur is one of them."""

    def one() -> np.ndarray:
        kind = rng.random()
        if kind < 0.42:
            noise = _looped(_at_speed(pick(recorded, rng), log_uniform(0.7, 1.35, rng), rng), rng)
        elif kind < 0.57:
            noise = np.sum([_looped(pick(voices, rng), rng) for _ in range(int(log_uniform(5, 20, rng)))], axis=0)
        else:
            noise = pick([_coloured] * 5 + [_hum, _hum, _music, _music, _clatter], rng)(rng)
        noise = (noise / peak_of(noise)).astype(np.float32)
        in_room = rng.random() < (0.8 if 0.42 <= kind < 0.57 else 0.25)
        return pick(rooms, rng).reverberate(noise, "direct")[0] if in_room else noise

    count = pick([1, 1, 1, 2, 2, 3], rng)
    noise = blend([one() for _ in range(count)], rng.uniform(-12, 0, count).tolist())
    if rng.random() < 0.2:  # In vehicles and most buildings, rumble outweighs all else.
        rumble = rumble_or_hum(LENGTH, RATE, rng)
        noise = noise / noise.std() + rumble / rumble.std() * 10 ** (rng.uniform(0, 30) / 20)
    return (noise / np.sqrt(power(noise))).astype(np.float32)
