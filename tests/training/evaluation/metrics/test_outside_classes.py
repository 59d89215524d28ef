"""Metrics and vocoders of another package, and the Python calls that take them."""

import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from noisemill import pipeline, training
from noisemill.common.errors import UserError
from noisemill.training.enhancer import Enhancer
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import Folders, Splits
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.systems.naming import System
from noisemill.training.trainer.checkpoint import load_checkpoint, save_checkpoint
from support import noisemill, voice, write

SOURCE = """
import numpy as np

from noisemill.training.evaluation.metrics import Metric
from noisemill.training.models.vocoders import Vocoder


class Gain(Metric):
    worst = 0

    def score(self, clean, estimate):
        return 1 * np.std(estimate) / np.std(clean)


class Seconds(Metric):
    worst, needs_reference = 0, False

    def score(self, clean, estimate):
        return len(estimate) / 16000


class Broken(Gain):
    def score(self, clean, estimate):
        return 1 / 0


class NoWorst(Metric):
    def score(self, clean, estimate):
        return 1


class Half(Vocoder):
    context_frames = 0

    def synthesise(self, generated, noisy):
        return noisy * 0.5


class NotFinite(Half):
    def synthesise(self, generated, noisy):
        return noisy * np.nan


class Short(Half):
    def synthesise(self, generated, noisy):
        return noisy[:, 1:]
"""


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    """Writes the module `theirs` anew, as if for another process."""
    (folder := tmp_path / "package").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]))

    def rewrite(source):
        (folder / "theirs.py").write_text(source)
        sys.modules.pop("theirs", None)

    rewrite(SOURCE)
    yield rewrite
    sys.modules.pop("theirs", None)


@pytest.fixture
def their_run(tiny_run, tmp_path):
    model, info = load_checkpoint(tiny_run)
    sampling = replace(info.config.sampling, vocoder="theirs:Half", steps=1)
    run = shutil.copytree(tiny_run, tmp_path / "run")
    save_checkpoint(run, model, replace(info, config=replace(info.config, sampling=sampling)))
    return run


@pytest.fixture
def score_half(here, tmp_path):
    write(tmp_path / "clean/a.wav", voice(1), subtype="FLOAT")
    write(tmp_path / "half/a.wav", voice(1) / 2, subtype="FLOAT")

    def score(metric, clean=tmp_path / "clean"):
        source, systems = Folders(clean, None, tmp_path / "clean"), [System("half", estimates=tmp_path / "half")]
        return evaluate(here, source, systems, tmp_path / "out", Scoring((metric,))).summary[0].mean

    return score


def means(results):
    return {mean.system: mean.mean for mean in results.summary if mean.subset == results.subsets[0]}


def test_each_command_is_a_function_of_its_package():
    assert all(callable(getattr(package, name)) for package in (pipeline, training) for name in package.__all__)


def test_a_score_is_kept_only_for_the_code_that_gave_it(score_half, outside, tmp_path):
    assert score_half("theirs:Gain") == pytest.approx(0.5)
    assert "Gain" in (tmp_path / "out/tables.md").read_text()
    outside(SOURCE.replace("1 * np.std", "4 * np.std"))
    assert score_half("theirs:Gain") == pytest.approx(2)


def test_a_metric_may_need_no_reference(score_half):
    assert score_half("theirs:Seconds", clean=None) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("Broken", "failed: ZeroDivisionError"), ("NoWorst", "must set `worst`"), ("Half", "must be a subclass")],
)
def test_a_faulty_metric_is_named_and_is_no_systems_failure(score_half, name, message):
    with pytest.raises(UserError, match=f"theirs:{name} {message}"):
        score_half(f"theirs:{name}")


def test_a_runs_vocoder_is_imported_only_if_it_is_named_again(their_run, light_dataset, here, tmp_path):
    file = write(tmp_path / "a.wav", voice(1))
    with pytest.raises(UserError, match="--trust theirs:Half"):
        training.enhance(their_run, file, tmp_path / "out", trust="theirs:Short")
    with pytest.raises(UserError, match="--trust theirs:Half"):
        evaluate(here, Splits(light_dataset.folder), [System("a", their_run)], tmp_path / "s", Scoring(("si_sdr",)))
    Enhancer(their_run, vocoder="mel-gain")
    assert "theirs" not in sys.modules
    for named in ({"trust": "theirs:Half"}, {"vocoder": "theirs:Half"}):
        done = training.enhance(their_run, file, tmp_path / "out", **named)
        np.testing.assert_allclose(soundfile.read(done.outputs[file])[0], voice(1) / 2, atol=1e-4)
    with pytest.raises(UserError, match="Short gave audio of shape"):
        Enhancer(their_run, vocoder="theirs:Short").enhance(voice(1), 16000)


def test_audio_is_kept_only_for_the_vocoder_that_gave_it(their_run, light_dataset, here, outside, tmp_path):
    def gain():
        source, systems = Splits(light_dataset.folder, max_files=1), [System("a", their_run, trust=("theirs:Half",))]
        gains = means(evaluate(here, source, systems, tmp_path / "s", Scoring(("theirs:Gain",))))
        return gains["a"] / gains["unprocessed"]

    assert gain() == pytest.approx(0.5, abs=0.01)
    outside(SOURCE.replace("noisy * 0.5", "noisy * 0.25"))
    assert gain() == pytest.approx(0.25, abs=0.01)


def test_audio_that_is_not_finite_is_the_runs_failure(their_run, light_dataset, here, tmp_path):
    systems = [System("bad", their_run, {"vocoder": "theirs:NotFinite"})]
    for _ in range(2):  # The second finds the audio there.
        source = Splits(light_dataset.folder, max_files=2)
        results = evaluate(here, source, systems, tmp_path / "s", Scoring(("si_sdr",)))
        assert means(results)["bad"] == -100 < means(results)["unprocessed"]
        assert [(failure.system, "not finite" in failure.reason) for failure in results.failures] == [("bad", True)] * 2
    done = training.enhance(their_run, write(tmp_path / "a.wav", voice(1)), tmp_path / "o", vocoder="theirs:NotFinite")
    assert "not finite" in done.failures[0] and not (tmp_path / "o/a.wav").exists()


@pytest.mark.slow
def test_both_work_on_rays_workers(their_run, light_dataset, tmp_path):
    options = ["--metrics", "theirs:Gain", "--trust", "theirs:Half", "--max-files", 2, "--workers", 1]
    result = noisemill("evaluate", their_run, "--data", light_dataset.folder, "--out", tmp_path / "s", *options)
    assert result.returncode == 0, result.stderr
    assert "Gain" in result.stdout and "Failed" not in result.stdout
