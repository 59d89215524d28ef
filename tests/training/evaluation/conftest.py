import io
from collections import Counter

import pytest
from matplotlib.image import imsave
from rich.progress import Progress

from noisemill.pipeline.executor.ray_executor import Executor
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import Folders
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.report.folder import write_result
from noisemill.training.evaluation.systems.naming import System


class Here(Executor):
    """Works in this process."""

    cpus, device = 1, "cpu"

    def require_shared(self, file):
        assert file.exists()

    def stream(self, function, items, label, per_task=1):
        return map(function, items)


@pytest.fixture
def here():
    return Here(Progress(disable=True), is_cluster=False)


@pytest.fixture
def blank_spectrograms(monkeypatch):
    """For tests that evaluate often and look at no figure: drawing it takes three quarters of their time."""
    imsave(png := io.BytesIO(), [[0]], format="png")
    monkeypatch.setattr(
        "noisemill.training.evaluation.report.figures.draw_spectrograms",
        lambda _, path: write_result(path, png.getvalue()),
    )


@pytest.fixture
def score_folders(here, tmp_path):
    """Each keyword that is not Scoring's names a folder of estimates."""

    def run(clean, noisy=None, metrics=("si_sdr",), scoring=None, language=None, executor=here, **estimates):
        systems = [System(name, estimates=folder) for name, folder in estimates.items()]
        scoring = Scoring(metrics, **scoring or {})
        source = Folders(clean, noisy, clean or noisy, language, with_text=scoring.true_text)
        return evaluate(executor, source, systems, tmp_path / "out", scoring)

    return run


@pytest.fixture
def work(here, monkeypatch):
    """Counts the items that are worked on, by their progress bar's first word."""
    counts, stream = Counter(), here.stream

    def counting(function, items, label, per_task=1):
        counts[label.split()[0]] += len(items)
        return stream(function, items, label, per_task)

    monkeypatch.setattr(here, "stream", counting)
    return counts
