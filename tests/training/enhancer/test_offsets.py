"""A recording's DC offset."""

import numpy as np
import pytest

from noisemill.training.enhancer import Enhancer, recordings
from support import RATE, voice


@pytest.mark.parametrize(("rate", "limit_db", "share"), [(RATE, None, 0), (44100, None, 0), (RATE, 20, 0.1)])
def test_each_channel_is_enhanced_as_it_would_be_without_its_offset(format_1_run, monkeypatch, rate, limit_db, share):
    monkeypatch.setattr(recordings, "BLOCK_SAMPLES", 5000)
    audio = np.stack([voice(1, seed, rate) for seed in range(2)], axis=1)
    audio, offsets = audio - audio.mean(axis=0), np.array([0.4, -0.01])
    enhancer = Enhancer(format_1_run, "cpu", steps=1, max_attenuation_db=limit_db)
    plain, shifted = enhancer.enhance_many([audio, audio + offsets], rate)
    np.testing.assert_allclose(shifted, plain + share * offsets, atol=1e-4)


def test_a_mute_has_no_offset_to_remove(format_1_run, monkeypatch):
    monkeypatch.setattr(recordings, "BLOCK_SAMPLES", 5000)
    speech = voice(1) - voice(1).mean()
    muted = [np.insert(speech + offset, 4995, np.zeros(5010)) for offset in (0, 0.3)]  # Just past two blocks' edges.
    plain, shifted = Enhancer(format_1_run, "cpu", steps=1).enhance_many(muted, RATE)
    np.testing.assert_allclose(shifted, plain, atol=1e-4)
