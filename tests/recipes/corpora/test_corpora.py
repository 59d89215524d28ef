import numpy as np
import pytest
import soundfile
from scipy.stats import linregress

from noisemill.common.errors import UserError
from noisemill.recipes.corpora.base import Workspace
from noisemill.recipes.corpora.folder import FolderSource
from noisemill.recipes.corpora.simulated.shoebox import ShoeboxSource
from noisemill.recipes.reverberation import measure_rt60
from support import ARRIVALS, RATE, impulses, map_here


def listing(root, role, *names, **keys):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    source = FolderSource(name="x", role=role, corpus="folder", path=str(root), **keys)
    return source.listing(Workspace(0, RATE, root, map_here))


def test_groups_are_the_first_folder_or_the_file_itself(tmp_path):
    files = listing(tmp_path, "noise", "bus/day1/a.WAV", "bus/b.ogg", "hum.v2.flac", "notes.pdf").files
    assert {file.path: file.group for file in files} == {
        "bus/b.ogg": "x:bus",
        "bus/day1/a.WAV": "x:bus",
        "hum.v2.flac": "x:hum.v2",
    }


def test_speech_needs_a_speaker(tmp_path):
    with pytest.raises(UserError, match=r"who speaks in p225_001\.wav.*group_pattern"):
        listing(tmp_path, "speech", "p225_001.wav")
    assert listing(tmp_path, "speech", group_pattern="^([^_]+)_").files[0].group == "x:p225"
    with pytest.raises(UserError, match=r"captures nothing in other\.wav"):
        listing(tmp_path, "speech", "other.wav", group_pattern="^([^_]+)_")


def test_both_spellings_of_an_accent_are_one_speaker(tmp_path):
    assert len({file.group for file in listing(tmp_path, "speech", "z\u00e9/a.wav", "ze\u0301/b.wav").files}) == 1


def test_links_are_followed_but_not_in_circles(tmp_path):
    listing(tmp_path, "speech", "elsewhere/a.wav", "root/s1/a.wav")
    (tmp_path / "root/s2").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/s1/up").symlink_to(tmp_path / "root")
    assert [file.path for file in listing(tmp_path / "root", "speech").files] == ["s1/a.wav", "s2/a.wav"]


def test_transcripts(tmp_path):
    listing(tmp_path, "speech", "s/a.1.wav")
    (tmp_path / "s/a.1.TXT").write_bytes("\ufeff你好\r\n there\r\n".encode())
    assert listing(tmp_path, "speech").files[0].text == "你好 there"
    (tmp_path / "s/a.1.TXT").write_bytes("你好".encode("gbk"))
    with pytest.raises(UserError, match=r"a\.1\.TXT.*UTF-8"):
        listing(tmp_path, "speech")


@pytest.mark.parametrize("rt60_s", [0.2, 0.6, 1.2])
@pytest.mark.parametrize(("floor", "offset"), [(0, 0), (1e-3, 0), (1e-4, 2e-3)])
def test_rt60_of_a_known_decay_despite_noise_and_dc(rt60_s, floor, offset):
    rng, time = np.random.default_rng(0), np.arange(3 * RATE) / RATE
    rir = rng.normal(size=len(time)) * 10 ** (-3 * time / rt60_s) + floor * rng.normal(size=len(time)) + offset
    assert measure_rt60(rir, RATE) == pytest.approx(rt60_s, rel=0.08)


@pytest.mark.parametrize("room", ARRIVALS)
def test_bare_echoes_are_not_taken_for_a_long_reverberation(room):
    assert measure_rt60(impulses(ARRIVALS[room]), RATE) < 0.6


def test_rt60_of_a_quiet_file_that_was_truncated_to_16_bits():
    time = np.arange(int(1.4 * RATE)) / RATE
    steps = np.floor(30 * np.random.default_rng(0).normal(size=len(time)) * 10 ** (-3 * time / 0.3))
    rir = np.concatenate([steps, np.zeros(RATE // 2), [-1]]) / 32768
    assert measure_rt60(rir, RATE) == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize("rt60_s", [(0.1, 0.1), (0.3, 0.3), (0.5, 0.7)])
def test_simulated_rooms_decay_as_asked(tmp_path, rt60_s):
    source = ShoeboxSource(name="sim", role="rir", corpus="shoebox", rooms=3, rt60_s=rt60_s)
    files = source.listing(Workspace(0, RATE, tmp_path, map_here)).files
    assert len({file.group for file in files}) == 3
    for file in files:
        rir = soundfile.read(file.location)[0]
        assert 0.95 * rt60_s[0] <= measure_rt60(rir, RATE) <= 1.05 * rt60_s[1]
        if rt60_s[0] > 0.1:  # An independent T30, which in the driest rooms sees mostly rumble.
            decay_db = 10 * np.log10(np.cumsum(rir[::-1] ** 2)[::-1] / np.sum(rir**2) + 1e-30)
            fitted = np.flatnonzero((decay_db < -5) & (decay_db > -35))
            t30 = -60 / linregress(fitted / RATE, decay_db[fitted]).slope
            assert t30 == pytest.approx(measure_rt60(rir, RATE), rel=0.15)
