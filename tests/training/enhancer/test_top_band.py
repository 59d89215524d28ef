"""What lies above the model's band."""

import numpy as np
import pytest
from scipy.signal import welch

from noisemill.training.enhancer import Enhancer, recordings, waveforms
from noisemill.training.models.vocoders import MelGain, Vocoder
from support import decibels, hiss, voice


class Inverting(Vocoder):
    """It follows its mel, with phases that are not the input's."""

    context_frames = 4

    def synthesise(self, generated, noisy):
        return -MelGain.synthesise(self, generated, noisy)


def generating(monkeypatch, change_db):
    """Makes the model give the noisy mel, changed by `change_db` of its frames' seconds and its bands."""

    def changed(model, clips, sampling):
        for (track, start), conditions, _ in clips:
            change = change_db((start + np.arange(len(conditions)))[:, None] * 256 / 16000, np.arange(100))
            yield (track, start), conditions[:, :100] + conditions.new_tensor(change / 20 * np.log(10) / 2)

    monkeypatch.setattr(waveforms, "generate_each", changed)


def above(hz, audio, rate):
    spectrum = np.fft.rfft(audio)
    return np.fft.irfft(spectrum * (np.fft.rfftfreq(len(audio), 1 / rate) > hz), len(audio))


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 96000])
@pytest.mark.parametrize("change_db", [0, -20])
def test_one_gain_holds_at_every_frequency_with_no_dip_at_the_models_edge(format_1_run, monkeypatch, rate, change_db):
    generating(monkeypatch, lambda seconds, bands: np.array(change_db))
    audio = hiss(1, rate=rate)
    output = Enhancer(format_1_run, "cpu").enhance(audio, rate)
    measured_db = 10 * np.log10(welch(output, nperseg=256)[1] / welch(audio, nperseg=256)[1])
    np.testing.assert_allclose(measured_db[1:], change_db, atol=0.2)


@pytest.mark.parametrize("vocoder", ["mel-gain", "griffin-lim", f"{__name__}:Inverting"])
def test_it_follows_the_highest_bands_in_time_with_any_vocoder(format_1_run, monkeypatch, vocoder):
    generating(monkeypatch, lambda seconds, bands: np.where((bands < 60) | (seconds >= 1), -40, 0))
    audio = hiss(2, rate=48000)
    output = Enhancer(format_1_run, "cpu", vocoder=vocoder).enhance(audio, 48000)
    gains = np.interp(np.arange(len(audio)) / 3, [62 * 256, 63 * 256], [1, 0.01])
    expected = above(8100, gains * audio, 48000)
    assert decibels(above(8100, output, 48000) - expected, expected) < -50


def test_a_sampled_mels_detail_is_not_gain_and_nothing_is_turned_up(format_1_run, monkeypatch):
    rng, audio = np.random.default_rng(0), hiss(1, rate=48000)
    generating(monkeypatch, lambda seconds, bands: rng.normal(6, 6, (len(seconds), len(bands))))
    output = Enhancer(format_1_run, "cpu").enhance(audio, 48000)
    assert -0.05 < decibels(above(8100, output, 48000), above(8100, audio, 48000)) < 0.001


@pytest.mark.parametrize("rate", [11025, 44100])
def test_blocks_leave_no_seam(format_1_run, monkeypatch, rate):
    enhancer, audio = Enhancer(format_1_run, "cpu", steps=1), voice(1.7, rate=rate) + 0.1
    whole = enhancer.enhance(audio, rate)
    monkeypatch.setattr(waveforms, "BLOCK_FRAMES", 17)
    monkeypatch.setattr(recordings, "BLOCK_SAMPLES", 1001)
    np.testing.assert_allclose(enhancer.enhance(audio, rate), whole, atol=1e-5)
