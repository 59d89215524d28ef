import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from rewriting import rewrite_records
from safetensors.torch import load_file

from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.storage.spans import SampleSpan
from noisemill.training.trainer import recorder
from noisemill.training.trainer.checkpoint import load_checkpoint
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.run_folder import claim_folder
from noisemill.training.trainer.supervision import Stopped

# Everything that has a state: dropout, augmentation, accumulation, prefetching, several epochs.
DEMANDING = [
    "model.backbone.dropout=0.2",
    "trainer.steps=null",
    "trainer.epochs=8",
    "trainer.accumulation=2",
    "trainer.loader_workers=1",
    "trainer.save_every=20",
    "trainer.log_every=1",
    "trainer.previews=0",
]


def assert_same_weights(run, expected):
    for name in ("state", "model", "best"):
        tensors = (load_file(folder / f"{name}.safetensors") for folder in (run, expected))
        torch.testing.assert_close(*tensors, rtol=0, atol=0)


def losses(run):
    log = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [(entry["step"], entry["loss"], entry.get("valid_loss")) for entry in log]


@pytest.mark.slow
def test_a_run_that_was_stopped_and_killed_ends_as_one_that_was_not(fit, launch, light_dataset, tmp_path):
    data, whole, run = light_dataset.folder, tmp_path / "whole", tmp_path / "run"
    total = fit(data, whole, *DEMANDING).info.step

    (process := launch(whole / "config.yaml", data, run)).wait_for_step(3)
    os.killpg(process.pid, signal.SIGTERM)
    output = process.ends_with(143)
    stopped_at = load_checkpoint(run)[1].step
    assert f"saved at step {stopped_at}" in output and stopped_at == losses(run)[-1][0] >= 3

    (process := launch(whole / "config.yaml", data, run)).wait_for_step(stopped_at // 20 * 20 + 23)
    os.killpg(process.pid, signal.SIGKILL)
    process.ends_with(-signal.SIGKILL)
    assert stopped_at < load_checkpoint(run)[1].step < total

    with (run / "log.jsonl").open("a") as log:
        log.write('{"step": 6')
    (leftover := run / ".0123.partial").write_text("half a checkpoint")
    fit(data, run, *DEMANDING, "trainer.loader_workers=0")
    assert_same_weights(run, whole)
    assert losses(run) == losses(whole) and not leftover.exists()


def test_ctrl_c_after_every_step(fit, tiny_run, light_dataset, tmp_path, monkeypatch):
    step, handler = Learner.step, signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(Learner, "step", lambda *arguments: signal.raise_signal(signal.SIGINT) or step(*arguments))
    for _ in range(5):
        with pytest.raises(Stopped, match="130"):
            fit(light_dataset.folder, tmp_path)
    fit(light_dataset.folder, tmp_path)
    assert_same_weights(tmp_path, tiny_run)
    assert signal.getsignal(signal.SIGINT) == handler


@pytest.mark.parametrize("dies_in", ["write_tensors", "save_checkpoint"])
def test_a_death_while_saving(fit, tiny_run, light_dataset, tmp_path, monkeypatch, dies_in):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(recorder, dies_in, None)
        fit(light_dataset.folder, tmp_path)
    fit(light_dataset.folder, tmp_path)
    assert_same_weights(tmp_path, tiny_run)
    assert losses(tmp_path) == losses(tiny_run)


def test_a_run_that_loses_its_data_saves_first(fit, tiny_run, light_dataset, tmp_path, monkeypatch):
    step = Learner.step

    def step_then_damage(learner, batches, number, rate):
        if number == 3:
            patch.setattr(SampleSpan, "is_sound", lambda *_: False)
        return step(learner, batches, number, rate)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"train-00000\d\.tar is damaged"):
        patch.setattr(Learner, "step", step_then_damage)
        fit(light_dataset.folder, tmp_path)
    assert load_checkpoint(tmp_path)[1].step == 3
    fit(light_dataset.folder, tmp_path)
    assert_same_weights(tmp_path, tiny_run)


def test_only_the_same_job_continues(fit, tiny_run, light_dataset, tmp_path):
    run, data = shutil.copytree(tiny_run, tmp_path / "run"), shutil.copytree(light_dataset.folder, tmp_path / "moved")
    assert fit(data, run, "trainer.save_every=2", "sampling.steps=4").last_log["step"] == 6
    for change in ("seed=1", "trainer.steps=7", "trainer.accumulation=2", "model.backbone.layers=2"):
        with pytest.raises(UserError, match=f"whose {change.split('=')[0]} is"):
            fit(data, run, change)
    with claim_folder(run), pytest.raises(UserError, match="Another `noisemill train` is writing"):
        fit(data, run)
    rewrite_records(data, lambda description: description.update(fingerprints={"recipe": "other"}))
    with pytest.raises(UserError, match="another dataset"):
        fit(data, run)
    (state := run / "state.safetensors").write_bytes(state.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"state\.safetensors is damaged"):
        fit(light_dataset.folder, run)
    state.unlink()
    with pytest.raises(UserError, match="already holds a trained model"):
        fit(light_dataset.folder, run)
    assert torch.equal(*(load_checkpoint(folder)[0].backbone.output.weight for folder in (run, tiny_run)))


def test_a_folder_of_the_users_is_left_alone(fit, light_dataset, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        fit(light_dataset.folder, tmp_path)
    with pytest.raises(UserError, match="inside the dataset"):
        fit(light_dataset.folder, light_dataset.folder / "run")
    with pytest.raises(UserError, match="not to a URL"):
        fit(light_dataset.folder, Path("s3://bucket/run"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
