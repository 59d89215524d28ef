from collections import Counter

import pytest

from noisemill.training.evaluation.clips import Folders
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.systems import System


@pytest.fixture
def score_folders(executor, tmp_path):
    """Each keyword that is not Scoring's names a folder of estimates."""

    def run(clean, noisy=None, metrics=("si_sdr",), scoring=None, language=None, **estimates):
        systems = [System(name, estimates=folder) for name, folder in estimates.items()]
        scoring = Scoring(metrics, **scoring or {})
        source = Folders(clean, noisy, clean or noisy, language, with_text=scoring.true_text)
        return evaluate(executor, source, systems, tmp_path / "out", scoring)

    return run


@pytest.fixture
def work(executor, monkeypatch):
    """Counts the items that are sent to Ray, by their progress bar's first word."""
    counts, stream = Counter(), executor.stream

    def counting(function, items, label, per_task=1):
        counts[label.split()[0]] += len(items)
        return stream(function, items, label, per_task)

    monkeypatch.setattr(executor, "stream", counting)
    return counts
