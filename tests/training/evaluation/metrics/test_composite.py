"""CSIG, CBAK and COVL."""

import numpy as np
import pytest

from noisemill.training.evaluation.metrics import spectral
from noisemill.training.evaluation.metrics.composite import composite_scores
from support import RATE, hiss, voice, write

pytest.importorskip("pesq")


@pytest.mark.parametrize(
    ("rate", "gain", "expected"),
    [
        (16000, 0.03, [5, 4.49050, 4.59571]),
        (16000, 0.3, [3.84743, 2.47068, 3.00072]),
        (8000, 0.3, [4.40063, 2.88452, 3.70682]),
    ],
)
def test_the_figures_are_those_of_other_implementations(rate, gain, expected, monkeypatch):
    """Recorded from `df.sepm` of deepfilternet 0.5.6. At 8 kHz, from pysepm-evo 0.1.1's three measures and raw PESQ."""
    monkeypatch.setattr(spectral, "FRAMES_AT_ONCE", 100)
    clean = voice(2, rate=rate, pauses=True)
    scores = composite_scores(clean, clean + gain * hiss(2, rate=rate), rate)
    assert list(scores.values()) == pytest.approx(expected, abs=1e-4)


def test_digital_silence_spoils_no_score():
    clean = np.pad(voice(1, pauses=True), (0, RATE // 2))
    assert list(composite_scores(clean, clean, RATE).values()) == [5, 5, 5]
    gated = clean * (np.abs(np.arange(len(clean)) - 7000) > 2000)
    assert all(1 < score < 4.5 for score in composite_scores(clean, gated, RATE).values())


@pytest.mark.usefixtures("blank_spectrograms")
def test_the_three_are_computed_once_and_fail_together(score_folders, tmp_path, work):
    clean = voice(2, pauses=True)
    for folder, audio in (("clean", clean), ("noisy", clean + 0.3 * hiss(2)), ("mute", 0 * clean)):
        write(tmp_path / folder / "a.wav", audio, subtype="FLOAT")
    folders = tmp_path / "clean", tmp_path / "noisy"
    results = score_folders(*folders, ("composite",), mute=tmp_path / "mute")
    assert [mean.mean for mean in results.summary] == pytest.approx([3.8474, 2.4707, 3.0007, 1, 1, 1], abs=1e-3)
    assert score_folders(*folders, ("cbak",)).summary == [results.summary[1]] and work["Scoring"] == 2
