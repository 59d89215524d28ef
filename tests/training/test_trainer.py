import json

import pytest
import torch
from safetensors.torch import save_file

from noisemill.recipes.errors import UserError
from noisemill.training import ShardLoader
from noisemill.training.checkpoint import load_checkpoint
from noisemill.training.config import TrainerConfig, load_config
from noisemill.training.trainer import learning_rate


def test_a_run_holds_what_inference_needs(tiny_run, light_dataset):
    _, info = load_checkpoint(tiny_run)
    assert info.encoders == light_dataset.encoders
    assert (info.step, info.config.model.mel.level_dbfs) == (6, -25)
    assert -40 < info.encoder_level_dbfs[0] < info.encoder_level_dbfs[1] <= -15
    assert load_config(tiny_run / "config.yaml") == info.config


def test_the_seed_decides_the_weights(fit, tiny_run, light_dataset, tmp_path):
    for seed, is_same in ((0, True), (1, False)):
        fit(light_dataset.folder, tmp_path / str(seed), f"seed={seed}")
        weights = [load_checkpoint(run)[0].backbone.output.weight for run in (tiny_run, tmp_path / str(seed))]
        assert torch.equal(*weights) == is_same


@pytest.mark.parametrize("head", ["plain", "residual"])
def test_training_lowers_both_losses(fit, light_dataset, tmp_path, head):
    fit(light_dataset.folder, tmp_path, "trainer.steps=100", "trainer.save_every=10", f"model.head={head}")
    first, *_, last = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert last["valid_flow"] < 0.95 * first["valid_flow"]
    assert last["infonce"] < first["infonce"]
    assert last["loss"] == pytest.approx(0.9 * last["flow"] + 0.1 * last["infonce"])


def test_epochs_set_the_length(fit, light_dataset, tmp_path):
    loader = ShardLoader(light_dataset.folder, "train", 6, fields=[])
    result = fit(light_dataset.folder, tmp_path, "trainer.steps=null", "trainer.epochs=2")
    assert result.info.step == len([*loader, *loader])


def test_the_schedule():
    settings = TrainerConfig(learning_rate=1, warmup_steps=2)
    assert [learning_rate(step, 6, settings) for step in range(1, 7)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_a_diverging_run_keeps_its_last_good_weights(fit, light_dataset, tmp_path):
    with pytest.raises(UserError, match="stopped being finite"):
        fit(light_dataset.folder, tmp_path, "trainer.learning_rate=1e30", "trainer.save_every=1")
    assert all(parameter.isfinite().all() for parameter in load_checkpoint(tmp_path)[0].parameters())


def test_a_config_that_needs_what_the_dataset_lacks(fit, build, tmp_path):
    data, run = build().folder, tmp_path / "run"
    with pytest.raises(UserError, match=r"--set model\.semantic=null"):
        fit(data, run)
    with pytest.raises(UserError, match="is at 16000 Hz"):
        fit(data, run, "model.mel.sample_rate=24000")
    assert fit(data, run, "model.semantic=null", "model.speaker=null").info.encoders == {}
    with pytest.raises(UserError, match="already holds a trained model"):
        fit(data, run, "model.semantic=null", "model.speaker=null")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.step=3", "trainer.step: unknown key. Did you mean steps?"),
        ("trainer.steps=0", "trainer: steps must be above 0"),
        ("trainer.learning_rate=.nan", "trainer.learning_rate: should be a finite number"),
        ("model.backbone.width=100", "model.backbone: width (100) must be a multiple"),
        ("sampling.vocoder=hifigan", "sampling: vocoder must be one of"),
    ],
)
def test_a_config_mistake_names_its_key(override, message):
    with pytest.raises(UserError) as error:
        load_config("ss-fmse", [override])
    assert message in str(error.value)


def test_files_that_are_not_our_checkpoints(tiny_run, tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        load_checkpoint(tmp_path)
    path.write_bytes((tiny_run / path.name).read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        load_checkpoint(tmp_path)
    save_file({}, path, {"noisemill": '{"format_version": 99}'})
    with pytest.raises(UserError, match="format 99"):
        load_checkpoint(tmp_path)
