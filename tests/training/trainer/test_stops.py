"""A run that dies says why, in its message, in its log and to `info`."""

import os
import re
import signal
import sys

import pytest
import yaml

from noisemill import training
from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.storage.spans import SampleSpan
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.supervision import Stopped
from support import noisemill

# Every Python of the job imports this at its start, and so Ray's workers do.
SITECUSTOMIZE = """
import os, signal, sys

def plant(event, arguments):
    if event == "import" and arguments[0] == "noisemill.training.trainer.model_card" and not planted:
        planted.append(True)
        from noisemill.training.ranks import detect_ranks
        from noisemill.training.trainer.learner import Learner

        def step(self, batches, number, rate, step=Learner.step):
            if number == 2 and detect_ranks()[0] == detect_ranks()[1] - 1:
                {fault}
            return step(self, batches, number, rate)

        Learner.step = step

planted = []
sys.addaudithook(plant)
"""
# Each would take as long as the first start.
WITHOUT_RESTARTS = """
import sys
from noisemill.cli.main import main
from noisemill.training.trainer import ray_training

ray_training.RESTARTS = 0
sys.argv.pop(0)
main()
"""


def at_step_3(monkeypatch, action):
    def step(self, batches, number, rate, step=Learner.step):
        if number == 3:
            action()
        return step(self, batches, number, rate)

    monkeypatch.setattr(Learner, "step", step)


def test_an_error_is_kept_until_the_run_finishes(fit, command, light_dataset, tmp_path, monkeypatch):
    def look_then_fail():
        assert training.info(tmp_path)["is_alive"]
        raise MemoryError("a planted fault")

    with monkeypatch.context() as patch, pytest.raises(MemoryError, match=r"errors\.log"):
        at_step_3(patch, look_then_fail)
        fit(light_dataset.folder, tmp_path, "trainer.save_every=2")
    with pytest.raises(UserError, match="whose seed is"):  # Another job's mistake is not this run's error.
        fit(light_dataset.folder, tmp_path, "seed=1")
    shown = command("info", tmp_path).stdout
    assert "saved at step 2 of 6" in shown and "has failed" in shown and "same command" not in shown
    keys = re.search(r"MemoryError: a planted fault\n  While training step 3: the samples (.*)", shown)[1]
    assert set(keys.split(", ")) <= set(light_dataset.index("train")["key"].to_pylist())
    assert "in look_then_fail" in (tmp_path / "errors.log").read_text()
    fit(light_dataset.folder, tmp_path)
    assert not (tmp_path / "errors.log").exists()


@pytest.mark.parametrize("is_signal", [True, False])
def test_only_a_signal_promises_that_the_run_continues(
    fit, command, light_dataset, tmp_path, monkeypatch, capsys, is_signal
):
    def damage():
        monkeypatch.setattr(SampleSpan, "is_sound", lambda *_: False)

    at_step_3(monkeypatch, (lambda: signal.raise_signal(signal.SIGTERM)) if is_signal else damage)
    with pytest.raises(Stopped if is_signal else UserError):
        fit(light_dataset.folder, tmp_path)
    said, shown = capsys.readouterr().out, command("info", tmp_path).stdout
    assert "saved at step 3" in said and ("Stopped by SIGTERM" if is_signal else "is damaged") in shown
    assert ("same command" in said) == ("same command" in shown) == is_signal


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Has the last rank of any job fail at its second step."""

    def write(fault):
        (site := tmp_path / "site").mkdir()
        (site / "sitecustomize.py").write_text(SITECUSTOMIZE.format(fault=fault))
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "A worker was killed"),
        ("1 / 0", "ZeroDivisionError: division by zero\nWhile training step 2: the samples"),
    ],
)
def test_a_rank_on_ray_that_dies(launch, plant, tiny_run, light_dataset, tmp_path, fault, message):
    plant(fault)
    run, launcher = tmp_path / "run", [sys.executable, "-c", WITHOUT_RESTARTS]
    output = launch(tiny_run / "config.yaml", light_dataset.folder, run, "--workers", 2, launcher=launcher).ends_with(2)
    assert message in output and output.count("errors.log") == 1 and len(output) < 1000, output
    assert message in training.info(run)["last_error"]["message"]


@pytest.mark.slow
def test_a_run_of_a_sweep_that_keeps_being_killed(plant, tiny_run, light_dataset, tmp_path):
    plant("os.kill(os.getpid(), signal.SIGKILL)")
    sweep = {"systems": {"D": str(tiny_run / "config.yaml")}, "scoring": {"metrics": ["si_sdr"]}}
    (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    result = noisemill("sweep", file, "--data", light_dataset.folder, "--out", tmp_path / "out", "--workers", 1)
    assert result.returncode == 2 and "A worker was killed" in result.stderr, result.stderr
    [run] = (tmp_path / "out/runs").iterdir()
    assert "A worker was killed" in training.info(run)["last_error"]["message"]
