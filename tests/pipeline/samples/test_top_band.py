"""Rooms that are narrower than the speech."""

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import resample_poly, welch

from noisemill.pipeline.samples.rooms import Room
from noisemill.recipes.reverberation import measure_room_band
from support import ARRIVALS, decibels, hiss, impulses, voice

RATE = 48000


def room_at(rate, delay=100):
    tail = hiss(0.3, 3, rate) * np.exp(-np.arange(round(0.3 * rate)) / rate / 0.05) / 2
    return np.concatenate([np.zeros(delay), [1], np.zeros(rate // 500), tail])


def by_khz(audio):
    return np.add.reduceat(welch(audio, nperseg=480)[1][:-1], np.arange(0, 240, 10))


@pytest.mark.parametrize("target", ["direct", "early", "reverberant"])
@pytest.mark.parametrize(("rate", "delay"), [(8000, 100), (16000, 0), (16000, 9000), (22050, 100), (44100, 100)])
def test_input_and_target_keep_the_whole_band(rate, delay, target):
    speech, rir = voice(1, 0, RATE), soxr.resample(room_at(rate, delay), rate, RATE)
    assert 0.9 * rate / 2 < measure_room_band(rir, RATE) <= rate / 2
    for audio in Room(rir, RATE).reverberate(speech, target):
        gains_db = 10 * np.log10(by_khz(audio) / by_khz(speech))
        assert gains_db.min() > -3 and gains_db.max() < 8


@pytest.mark.parametrize("gain", [0.01, -3])
def test_the_direct_path_is_the_speech_in_every_band(gain):
    speech, rir = voice(1, 0, RATE), soxr.resample(impulses({200: gain}), 16000, RATE)
    assert decibels(Room(rir, RATE).reverberate(speech, "direct")[0] - speech, speech) < -30


def test_the_top_band_reverberates_as_the_room_does():
    click = np.pad([1.0], (4800, 24000))
    heard, early = Room(soxr.resample(room_at(16000), 16000, RATE), RATE).reverberate(click, "early")
    for start in (5200, 9600, 14400):
        tail = by_khz(heard[start : start + 2400])
        assert abs(10 * np.log10(tail[9:].mean() / tail[3:6].mean())) < 1.5
    assert decibels(heard[:4700], heard) < -30 and decibels(early[7300:], early) < -100


def test_an_up_sampled_file_is_found_whatever_resampled_it():
    rir = np.rint(20000 * resample_poly(room_at(16000), 3, 1)) / 32768
    assert 7500 < measure_room_band(rir, RATE) < 9000


@pytest.mark.parametrize("arrivals", [*ARRIVALS.values(), {0: 1}, {0: 1, 1: 1}])
def test_a_plain_room_fills_its_rate(arrivals):
    assert measure_room_band(impulses(arrivals), 16000) == 8000


def test_every_real_room_fills_16_khz(real_audio):
    paths = sorted(real_audio.glob("rir/*/*.wav"))
    rirs = [
        soxr.resample(audio[:, 0], rate, 16000) for audio, rate in (soundfile.read(p, always_2d=True) for p in paths)
    ]
    assert {measure_room_band(rir, 16000) for rir in rirs} == {8000}
