"""Mixtures whose labels are known from their parts, as batches of the network's features."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from ...manifests.audio import estimator
from ...manifests.audio.estimator import NUM_BINS, TINY, band_powers, features, loud_power, summary
from ...manifests.audio.spectrum import BIN_HZ, WINDOW_SECONDS, power_spectrum, spectrogram
from .corpus import RATE, Share, noise_files, read, speech_files
from .sources import crop, log_uniform, make_noise, make_response, make_room, make_voice, pick

STEP = round(WINDOW_SECONDS * RATE)
WINDOW = np.hanning(STEP + 1)[:-1].astype(np.float32)
EXAMPLE_STEPS, BATCH_STEPS = (20, 27, 40, 60, 60, 100, 100, 150), 1200
# A recording's own noise would be labelled as speech, so those with more than this are not used.
LEAST_SOURCE_SNR_DB = 25


class Batch(NamedTuple):
    """Each has a row for each example. Powers are (examples, steps, bands)."""

    inputs: np.ndarray
    summaries: np.ndarray
    powers: np.ndarray
    speech_powers: np.ndarray
    noise_powers: np.ndarray
    is_speech: np.ndarray
    is_overlap: np.ndarray
    c50_db: np.ndarray


def _has_low_floor(audio: np.ndarray) -> bool:
    frames = power_spectrum(audio, RATE)[:, :NUM_BINS]
    powers = band_powers(frames[: len(frames) // 2 * 2]).sum(axis=1)
    return bool(powers.mean() > 10 ** (LEAST_SOURCE_SNR_DB / 10) * np.quantile(powers, 0.05))


def _spectrum(audio: np.ndarray) -> np.ndarray:
    return spectrogram(audio, WINDOW, STEP // 2, lambda bins: bins[:, :NUM_BINS])


def _powers(spectrum: np.ndarray) -> np.ndarray:
    return band_powers(np.square(np.abs(spectrum)))


def _at_unit_power(spectrum: np.ndarray) -> np.ndarray:
    return spectrum * float((np.square(np.abs(spectrum)) @ estimator.BIN_WEIGHTS).mean() + TINY) ** -0.5


class Mixer:
    """Parts are added as complex spectra, which is exact, and lets a microphone be one product."""

    def __init__(self, corpus: Path, share: Share, num_voices: int, rng: Generator) -> None:
        speakers = [[*filter(_has_low_floor, map(read, files))] for files in speech_files(corpus, share)]
        # A speaker with many files comes more often, but not in proportion.
        speakers = [files for files in speakers for _ in range(round(len(files) ** 0.4))]
        recorded = [read(path) for path in noise_files(corpus, share)]
        # Sounds that come and go, such as cries and barks, are the easiest to take for speech.
        recorded += 2 * [noise for noise in recorded if _has_low_floor(noise)]
        self.rng = rng
        self.voices = [make_voice(pick(pick(speakers, rng), rng), rng) for _ in range(num_voices)]
        self.rooms = [make_room(rng) for _ in range(num_voices // 6)]
        self.responses = [make_response(rng) for _ in range(num_voices)]
        rooms = [room for room, _ in self.rooms]
        self.noises = [make_noise(recorded, self.voices, rooms, rng) for _ in range(num_voices // 2)]

    def batch(self) -> Batch:
        steps = pick(EXAMPLE_STEPS, self.rng)
        inputs, *labels = map(np.stack, zip(*(self._example(steps) for _ in range(BATCH_STEPS // steps)), strict=True))
        return Batch(inputs.astype(np.float16), *(label.astype(np.float32) for label in labels))

    def _audible(self, clips: list[np.ndarray], length: int) -> np.ndarray:
        while (audio := crop(pick(clips, self.rng), length, self.rng)).var() < 0.1:
            pass
        return audio

    def _talker(self, steps: int, is_partial: bool, in_room: bool) -> tuple[np.ndarray, np.ndarray, float]:
        """The spectrum at unit power, the steps that are speech, and the C50."""
        rng, length = self.rng, steps * STEP + STEP // 2
        voice = crop(
            self._audible(self.voices, int(length * (rng.uniform(0.3, 0.9) if is_partial else 1))), length, rng
        )
        dry = voice[STEP // 4 :][: steps * STEP].reshape(steps, STEP).var(axis=1)
        c50_db: float = estimator.MOST_C50_DB
        if in_room:
            room, c50_db = pick(self.rooms, rng)
            voice = room.reverberate(voice, "direct")[0]
        spectrum = _spectrum(voice) * pick(self.responses, rng)
        is_speech = ndimage.maximum_filter1d(dry > estimator.AUDIBLE_POWER * loud_power(dry), 2)
        return _at_unit_power(spectrum), is_speech, c50_db

    def _example(self, steps: int) -> tuple[np.ndarray, ...]:
        rng, kind, length = self.rng, self.rng.random(), steps * STEP + STEP // 2
        noise = _at_unit_power(_spectrum(self._audible(self.noises, length)) * pick(self.responses, rng))
        is_speech = is_overlap = np.zeros(steps, bool)
        speech, c50_db = np.zeros_like(noise), 0.0
        if kind > 0.14:
            in_room = rng.random() < 0.33
            speech, is_speech, c50_db = self._talker(steps, steps > 30 and rng.random() < 0.25, in_room)
            if kind > 0.78:
                other, is_other, other_c50_db = self._talker(steps, rng.random() < 0.2, in_room and rng.random() < 0.5)
                speech += other * (gain := 10 ** (rng.triangular(-12, 0, 0) / 20))
                is_speech, is_overlap = is_speech | is_other, is_speech & is_other
                c50_db = (c50_db + gain**2 * other_c50_db) / (1 + gain**2)
            is_noisy = rng.random() < (0.25 if kind > 0.78 else 0.5)
            noise *= 10 ** (-(rng.uniform(-6, 25) if is_noisy else rng.uniform(25, 65)) / 20)
        gate = np.ones((len(noise), 1), np.float32)
        if steps > 30 and rng.random() < 0.12:  # Digital silence, at either end.
            gate[int(len(gate) * rng.uniform(0.4, 0.95)) :] = 0
            gate = gate[:: pick([1, -1], rng)]
        if rng.random() < 0.15:  # A narrow band.
            gate = gate * (np.arange(NUM_BINS) * BIN_HZ < pick([3800, log_uniform(2800, 7000, rng)], rng))
        speech, noise, has_sound = speech * gate, noise * gate, gate[::2, 0] > 0
        inputs, powers = features(np.square(np.abs(speech + noise)))
        c50s_db = np.full(steps, np.clip(c50_db, estimator.LEAST_C50_DB, estimator.MOST_C50_DB))
        labels = _powers(speech), _powers(noise), is_speech & has_sound, is_overlap & has_sound, c50s_db
        return inputs, summary(inputs, powers.sum(axis=1) > estimator.SOUND_POWER), powers, *labels
