import numpy as np
import pytest
import soundfile
from scipy.signal import welch

from noisemill.recipes.corpora import Workspace
from noisemill.recipes.corpora.simulated import coloured
from noisemill.recipes.corpora.simulated.coloured import ColouredSource
from support import RATE, file_bytes, map_here


def listed(folder, seed=0, **keys):
    source = ColouredSource(name="hiss", role="noise", corpus="coloured", **{"seconds": 1, **keys})
    return source.listing(Workspace(seed, RATE, folder, map_here)).files


def slope_of(audio):
    hertz, density = welch(audio, RATE, nperseg=512)
    return np.polyfit(np.log2(hertz[12:-4]), 10 * np.log10(density[12:-4]), 1)[0]


def test_a_recording_depends_on_the_seed_and_its_number_alone(tmp_path):
    files = listed(tmp_path / "few", count=3)
    listed(tmp_path / "more", count=5), listed(tmp_path / "other", seed=1, count=3)
    few, more, other = (file_bytes(tmp_path / name) for name in ("few", "more", "other"))
    assert [file.group for file in files] == ["hiss:noise-00000", "hiss:noise-00001", "hiss:noise-00002"]
    assert few.items() < more.items() and len({*more.values(), *other.values()}) == 8


@pytest.mark.parametrize("slope_db", [-6, -3, 0, 3])
def test_the_slope_is_in_decibels_for_each_octave(tmp_path, monkeypatch, slope_db):
    monkeypatch.setattr(coloured, "MOST_BUMPS", 0)
    for file in listed(tmp_path, count=3, slope_db=slope_db):
        assert slope_of(soundfile.read(file.location)[0]) == pytest.approx(slope_db, abs=0.4)


def test_the_recordings_spread_over_colours_and_some_drift(tmp_path):
    noises = [soundfile.read(file.location)[0] for file in listed(tmp_path, count=30, seconds=4)]
    slopes = list(map(slope_of, noises))
    swings_db = [np.ptp(20 * np.log10(noise.reshape(8, -1).std(axis=1))) for noise in noises]
    assert min(slopes) < -6 and max(slopes) > 0
    assert sum(swing < 1.5 for swing in swings_db) >= 5 and sum(swing > 4 for swing in swings_db) >= 5
    assert all(len(noise) == 4 * RATE and abs(noise.mean()) < 0.05 * noise.std() for noise in noises)
