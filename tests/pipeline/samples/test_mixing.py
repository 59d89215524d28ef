import numpy as np
import pytest
import soxr
from scipy.signal import fftconvolve

from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.samples.mixing import loop, mix
from noisemill.pipeline.samples.rooms import Room, find_direct_path
from support import ARRIVALS, RATE, decibels, hiss, impulses, voice


@pytest.mark.parametrize("seed", range(40))
def test_stored_audio_has_the_snr_and_level_and_never_clips(seed):
    rng = np.random.default_rng(seed)
    speech, noise = voice(1, seed) * 10 ** rng.uniform(-3, 2), hiss(1, seed) + rng.uniform(-1, 1)
    if seed % 4 == 0:
        noise[rng.integers(RATE)] = 30
    snr_db, level_dbfs = round(rng.uniform(-30, 50), 2), round(rng.uniform(-40, 0), 2)
    mixture = mix(speech, speech, noise, snr_db, level_dbfs)
    noisy, clean = mixture.noisy / 32768, mixture.clean / 32768
    assert mixture.snr_db == snr_db
    assert decibels(clean, noisy - clean) == pytest.approx(snr_db, abs=0.02)
    assert decibels(noisy, 1) == pytest.approx(mixture.level_dbfs, abs=0.01)
    peak = max(np.abs(noisy).max(), np.abs(clean).max())
    assert peak < 0.991
    assert peak > 0.989 or mixture.level_dbfs == pytest.approx(level_dbfs, abs=0.02)


def test_a_target_louder_than_the_input_does_not_clip():
    speech = voice(1)
    assert 32000 < np.abs(mix(speech, 20 * speech, hiss(1), 10, -15).clean.astype(int)).max() < 32500


@pytest.mark.parametrize(("speech", "noise"), [(voice(1), np.zeros(RATE)), (np.full(RATE, np.nan), hiss(1))])
def test_what_has_no_level_is_refused(speech, noise):
    with pytest.raises(ValueError, match="silent"):
        mix(speech, speech, noise, 0, -20)


@pytest.mark.parametrize("room", ARRIVALS)
def test_the_direct_path_in_the_input_is_the_target(room):
    speech, ((delay, gain), *reflections) = voice(1), ARRIVALS[room].items()

    def echoes(until):
        return sum(g / gain * np.pad(speech, (d - delay, 0))[:RATE] for d, g in reflections if d - delay < until)

    for target, until in (("direct", 0), ("early", 800), ("reverberant", RATE)):
        reverberant, clean = Room(impulses(ARRIVALS[room]), RATE).reverberate(speech, target)
        np.testing.assert_allclose(reverberant, speech + echoes(RATE), atol=1e-9)
        np.testing.assert_allclose(clean, speech + echoes(until), atol=1e-9)


@pytest.mark.parametrize("delay", [300, 301, 302])
def test_a_direct_path_between_two_samples_keeps_its_level(delay):
    rir = soxr.resample(impulses({delay: -0.4, 900: 1.0}), 3 * RATE, RATE)
    position = find_direct_path(rir, RATE)
    assert position == round(delay / 3)
    assert Room(rir, RATE).direct_gain(voice(1)) == pytest.approx(-0.4 / 3, rel=0.02)


def test_a_dull_direct_path_keeps_its_level():
    speech = soxr.resample(voice(1, rate=2000), 2000, RATE)
    rir = np.pad(np.hanning(7), 100)
    reverberant, clean = Room(rir, RATE).reverberate(speech, "direct")
    assert abs(decibels(clean, reverberant)) < 0.1


@pytest.mark.parametrize(
    ("pattern", "seconds", "sign"),
    [("rwcp-type4/*", 91 / RATE, -1), ("openair-jack_lyons/*", 291 / RATE, 1), ("*/brir_clap.wav", 335 / RATE, -1)],
)
def test_real_rooms_with_an_inverted_or_weaker_direct_path(real_audio, pattern, seconds, sign):
    rir, _ = read_whole(str(next(real_audio.glob(f"rir/{pattern}"))), RATE)
    position = find_direct_path(rir, RATE)
    assert (position / RATE, np.sign(Room(rir, RATE).direct_gain(voice(1)))) == (seconds, sign)


@pytest.mark.parametrize("offset", [0, 100, 3000])
def test_looped_noise_has_no_click_and_no_gap(offset):
    hum = np.sin(2 * np.pi * 51 * np.arange(5000) / RATE)
    looped = loop(hum, offset, 3 * RATE, RATE)
    assert len(looped) == 3 * RATE
    np.testing.assert_array_equal(looped[:1000], hum[offset : offset + 1000])
    assert np.abs(np.diff(looped)).max() < 1.6 * np.abs(np.diff(hum)).max()
    steady = loop(hiss(0.3), offset, 3 * RATE, RATE).reshape(-1, 400).std(axis=1)
    assert steady.min() > 0.085 and steady.max() < 0.115


@pytest.mark.parametrize("seed", range(10))
def test_convolving_in_blocks_equals_convolving_whole(seed):
    rng = np.random.default_rng(seed)
    speech, delay = voice(rng.uniform(0.1, 3), seed), rng.integers(20, 12_000)
    tail = rng.normal(size=rng.integers(1, 40_000))
    rir = np.concatenate([np.zeros(delay), [-0.5], np.zeros(40), 0.01 * tail])
    reverberant, _ = Room(rir, RATE).reverberate(speech, "direct")
    np.testing.assert_allclose(reverberant, fftconvolve(speech, rir / -0.5)[delay : delay + len(speech)], atol=1e-9)
