"""Wind by itself: what it does to an input, and that its record is enough to take it out again."""

import json

import numpy as np
import pytest

from noisemill.pipeline.samples.distorting import Size, apply_distortions, draw_distortions, find_contradiction
from noisemill.pipeline.samples.wind import Wind
from noisemill.recipes.distortions import Distortions
from support import RATE, decibels, hiss, voice


def draw(seed, audio, rate=RATE, **keys):
    settings = Distortions.model_validate({"wind": {"probability": 1, **keys}})
    return draw_distortions(settings, Size(len(audio), rate), seed)


def blown(seed, audio, rate=RATE, **keys):
    distorted, [record] = apply_distortions(draw(seed, audio, rate, **keys), audio, rate)
    return distorted, json.loads(json.dumps(record, allow_nan=False))


@pytest.mark.parametrize("seed", range(24))
def test_the_record_is_true_of_the_stored_audio_and_a_false_one_is_caught(seed):
    rng = np.random.default_rng(seed)
    rate, seconds = int(rng.choice([8000, 16000, 22050, 48000])), rng.uniform(0.1, 2)
    audio = voice(seconds, seed, rate) + 0.2 * hiss(seconds, seed, rate)
    distorted, record = blown(seed, audio, rate, clip_probability=0.5)
    assert distorted.shape == audio.shape
    np.testing.assert_allclose(blown(seed, 3 * audio, rate, clip_probability=0.5)[0], 3 * distorted, atol=1e-5)
    gain = rng.uniform(1000, 32000) / np.abs(distorted).max()
    pcm = np.rint(gain * distorted).astype(np.int16)
    assert find_contradiction(record, pcm, rate) is None
    assert find_contradiction(record, np.rint(gain * audio / 2).astype(np.int16), rate)
    assert find_contradiction({**record, "seed": record["seed"] + 1}, pcm, rate)
    if not record["clipped_samples"]:
        before = Wind.undo(record, pcm, rate)
        assert np.sqrt(np.mean((before.audio - gain * audio) ** 2)) <= before.most_error
        assert find_contradiction({**record, "snr_db": record["snr_db"] + 1}, pcm, rate)


def test_without_compression_it_adds_a_gusty_rumble_at_its_snr():
    audio = voice(6)
    keys = {"snr_db": 3, "ratio": 1, "clip_probability": 0, "corner_hz": 100, "gusts_per_second": 2}
    distorted, record = blown(0, audio, **keys)
    wind = distorted - audio
    assert decibels(audio, wind) == pytest.approx(3, abs=0.01)
    assert (record["most_compression_db"], record["clipped_samples"], record["clip_at"]) == (0, 0, 1)
    spectrum = np.abs(np.fft.rfft(wind)) ** 2
    assert spectrum[: 6 * 500].sum() > 0.95 * spectrum.sum()
    assert np.ptp(10 * np.log10(np.mean(wind.reshape(30, -1) ** 2, axis=1))) > 12


def test_gusts_push_the_input_down_by_the_ratio_and_calm_leaves_it():
    audio = voice(6)
    keys = {"snr_db": -10, "threshold_db": 5, "ratio": 4, "attack_ms": 50, "release_ms": 50, "gusts_per_second": 1}
    [effect] = draw(1, audio, clip_probability=0, **keys)
    wind, gain = effect.blow(len(audio), RATE)
    np.testing.assert_allclose(effect.apply(audio, RATE)[0], audio * gain + audio.std() * 10**0.5 * wind, atol=1e-3)
    over_db = 10 * np.log10(np.mean(wind.reshape(20, -1) ** 2, axis=1)) + 10 - 5
    lowered_db = -20 * np.log10(gain.reshape(20, -1).mean(axis=1))
    np.testing.assert_allclose(lowered_db, over_db.clip(min=0) * 3 / 4, atol=2)
    assert lowered_db.min() < 0.1 and lowered_db.max() > 6


def test_it_clips_at_a_share_of_each_peak():
    audio = voice(2)
    whole, clipped = (blown(2, audio, clip_at=0.5, clip_probability=chance) for chance in (0, 1))
    np.testing.assert_array_equal(clipped[0], whole[0].clip(whole[0].min() / 2, whole[0].max() / 2))
    assert clipped[1]["clipped_samples"] == np.sum(clipped[0] != whole[0]) > 10
