import numpy as np
import pytest
import soundfile
from scipy.signal import welch

from noisemill.cli.main import app
from noisemill.common.errors import UserError
from noisemill.training.enhancer import waveforms
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.models.vocoders import MelGain, Vocoder
from support import RATE, decibels, hiss, voice, write


class Inverting(Vocoder):
    """It follows its mel, with the phase that cancels the input best."""

    context_frames = 4

    def synthesise(self, generated, noisy):
        return -MelGain.synthesise(self, generated, noisy)


def generating(monkeypatch, change_db):
    """Makes the model give the noisy mel, changed by that much."""

    def changed(solve, clips, sampling):
        return ((key, conditions[:, :100] + change_db / 20 * np.log(10) / 2) for key, conditions, _ in clips)

    monkeypatch.setattr(waveforms, "generate_each", changed)


@pytest.mark.parametrize(("rate", "seconds"), [(16000, 0.01), (16000, 5), (8000, 1), (44100, 3.01)])
def test_the_result_is_the_unlimited_one_mixed_with_the_input(format_1_run, monkeypatch, rate, seconds):
    monkeypatch.setattr(waveforms, "BLOCK_FRAMES", 70)
    audio = np.stack([voice(seconds, rate=rate) + 0.05, hiss(seconds, rate=rate), 0 * hiss(seconds, rate=rate)], axis=1)
    unlimited, limited, untouched = (
        Enhancer(format_1_run, "cpu", steps=1, max_attenuation_db=db).enhance(audio, rate) for db in (None, 20, 0)
    )
    np.testing.assert_allclose(limited, 0.9 * unlimited + 0.1 * audio, atol=1e-5)
    np.testing.assert_allclose(untouched, audio, atol=1e-5)


@pytest.mark.parametrize(("vocoder", "slack_db"), [("mel-gain", 0.1), ("griffin-lim", 1.5)])
def test_a_model_that_removes_everything_turns_each_band_down_by_the_limit(
    format_1_run, monkeypatch, vocoder, slack_db
):
    generating(monkeypatch, -80)
    audio = hiss(1, rate=48000)
    output = Enhancer(format_1_run, "cpu", vocoder=vocoder, max_attenuation_db=12).enhance(audio, 48000)
    change_db = 10 * np.log10(welch(output, nperseg=48)[1] / welch(audio, nperseg=48)[1])
    np.testing.assert_allclose(change_db, -12, atol=slack_db)


def test_a_vocoder_with_phases_of_its_own_does_not_cancel_the_input(format_1_run, monkeypatch):
    generating(monkeypatch, 0)
    enhancer = Enhancer(format_1_run, "cpu", vocoder=f"{__name__}:Inverting", max_attenuation_db=6)
    assert abs(decibels(enhancer.enhance(voice(1), RATE), voice(1))) < 0.1


def test_the_command_sets_and_lifts_the_limit(format_1_run, tmp_path, monkeypatch):
    generating(monkeypatch, -60)
    file = write(tmp_path / "a.wav", hiss(1), subtype="FLOAT")
    for limit, expected_db in (("15", -15), ("none", -60)):
        words = ["enhance", format_1_run, file, "--out", tmp_path / "out", "--max-attenuation-db", limit]
        app(list(map(str, words)), standalone_mode=False)
        assert decibels(soundfile.read(tmp_path / "out/a.wav")[0], hiss(1)) == pytest.approx(expected_db, abs=0.2)


@pytest.mark.parametrize("limit_db", [-12, np.nan, np.inf])
def test_a_limit_out_of_range_is_refused(format_1_run, limit_db):
    with pytest.raises(UserError, match=r"max_attenuation_db: should be (greater than or equal to 0|a finite number)"):
        Enhancer(format_1_run, "cpu", max_attenuation_db=limit_db)
