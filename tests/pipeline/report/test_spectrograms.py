import numpy as np
import pytest
from matplotlib.figure import Figure

from noisemill.pipeline.report.spectrograms import MOST_FRAMES, draw_spectrogram, loudest_db, spectrogram_db


def sine(hz, rate, seconds=1):
    return np.sin(2 * np.pi * hz * np.arange(seconds * rate) / rate)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_a_sine_shows_at_its_frequency_and_level(rate):
    image = draw_spectrogram(Figure().subplots(), 0.1 * sine(1000, rate), rate)
    column = image.get_array()[:, 60]
    assert image.get_extent() == [0, 1, 0, rate / 2000]
    assert column.argmax() / (len(column) - 1) * rate / 2 == pytest.approx(1000, abs=16)
    assert column.max() == pytest.approx(-20, abs=0.1)


def test_the_scale_does_not_follow_the_waveform():
    waveforms = [0.5 * sine(1000, 16000), 0.01 * sine(1000, 16000), np.zeros(3)]
    top_db = loudest_db(waveforms, 16000)
    (limits,) = {draw_spectrogram(Figure().subplots(), waveform, 16000, top_db).get_clim() for waveform in waveforms}
    assert limits == pytest.approx((-86, -6), abs=0.1)


def test_a_long_clip_has_a_bounded_number_of_frames():
    assert spectrogram_db(np.zeros(600 * 16000, np.float32), 16000).shape[1] <= MOST_FRAMES + 1
