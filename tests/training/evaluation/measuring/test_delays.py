"""A system's constant delay."""

import json

import numpy as np
import pytest
import soxr
from scipy import signal

from support import RATE, hiss, voice, write

pytestmark = pytest.mark.usefixtures("blank_spectrograms")


def late(audio, samples):
    """Of the same length."""
    return np.roll(np.pad(audio, abs(samples)), samples)[abs(samples) :][: len(audio)]


def vocoded(audio):
    """The same spectrogram, and another waveform."""
    magnitudes = np.abs(signal.stft(audio, nperseg=256, noverlap=192)[2])
    bins = magnitudes * np.exp(2j * np.pi * np.random.default_rng(0).random(magnitudes.shape))
    return signal.istft(bins, nperseg=256, noverlap=192)[1][: len(audio)]


@pytest.fixture
def score(score_folders, tmp_path):
    """The mean, the delay in ms and the notes of a system that does `change` to each reference."""

    def run(change, rate=RATE, metric="si_sdr"):
        for number in range(3):
            write(tmp_path / f"clean/{number}.wav", clean := voice(1.5, number), subtype="FLOAT")
            write(tmp_path / f"system/{number}.wav", change(clean, number), rate, subtype="FLOAT")
        results = score_folders(tmp_path / "clean", None, (metric,), system=tmp_path / "system")
        [described] = json.loads((results.folder / "evaluation.json").read_text())["systems"]
        return results.summary[0].mean, described["delay_ms"], " ".join(results.notes)

    return run


@pytest.mark.parametrize("samples", [1, 480, -37, 3000])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_constant_delay_is_removed_and_stated(score, samples, sign):
    mean, delay_ms, notes = score(lambda clean, _: sign * late(clean, samples))
    assert (mean, delay_ms) == (100, samples / 16)
    assert f"system is {round(abs(delay_ms), 2):g} ms {'late' if samples > 0 else 'early'}" in notes


def test_a_delay_may_add_to_the_length(score):
    assert score(lambda clean, _: np.pad(clean, (2400, 0)))[:2] == (100, 150)


def test_a_delay_between_two_samples_of_16_khz(score):
    aligned = score(lambda clean, _: soxr.resample(clean, RATE, 48000), 48000)[0]
    mean, delay_ms, _ = score(lambda clean, _: late(soxr.resample(clean, RATE, 48000), 1000), 48000)
    assert delay_ms == pytest.approx(1000 / 48) and mean == pytest.approx(aligned, abs=1)


def test_a_generative_systems_delay_shows_in_its_spectrogram(score):
    aligned, none, _ = score(lambda clean, _: vocoded(clean), metric="stoi")
    mean, delay_ms, _ = score(lambda clean, _: late(vocoded(clean), 640), metric="stoi")
    assert (none, delay_ms, mean) == (0, pytest.approx(40, abs=2), pytest.approx(aligned, abs=0.02))


@pytest.mark.parametrize(
    "change",
    [
        lambda clean, number: late(clean, 200 * (number + 1)),
        lambda clean, _: 0.3 * clean + 0.9 * late(clean, 200),
        lambda clean, number: clean + 5 * hiss(1.5, number),
        lambda clean, number: hiss(1.5, number),
    ],
    ids=["varying", "echo", "noisy", "unrelated"],
)
def test_nothing_else_is_taken_for_one(score, change):
    _, delay_ms, notes = score(change)
    assert delay_ms == 0 and "delay" not in notes
