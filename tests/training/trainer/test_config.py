from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from noisemill.common.errors import UserError
from noisemill.training.trainer.config import Config, load_config


def test_every_key_is_described_and_the_defaults_are_ss_fmse():
    schema = TypeAdapter(Config).json_schema()
    keys = [key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", {}).items()]
    assert [name for name, key in keys if not key.get("description")] == []
    assert load_config("ss-fmse") == Config()


def test_a_config_extends_a_file_beside_it_and_a_shipped_one(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: ss-fmse-small\nmodel: {semantic: null}\ntrainer: {betas: [0.5, 0.6]}")
    (tmp_path / "own.yaml").write_text("extends: base.yaml\nmodel: {backbone: {layers: 3}}")
    changes = ["model.semantic=null", "trainer.betas=[0.5, 0.6]", "model.backbone.layers=3", "seed=7"]
    assert load_config(tmp_path / "own.yaml", ["seed=7"]) == load_config("ss-fmse-small", changes)


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("extends: ./own.yaml", r"own\.yaml extends \S+base\.yaml extends \S+own\.yaml, which is a circle"),
        ("extends: lost.yaml", r"base\.yaml: extends: lost\.yaml: no such file"),
        ("extends: [a, b]", r"base\.yaml: extends: should be one file"),
    ],
)
def test_what_cannot_be_extended(tmp_path, base, message):
    (tmp_path / "base.yaml").write_text(base)
    (tmp_path / "own.yaml").write_text("extends: base.yaml")
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "own.yaml")


@pytest.mark.parametrize("seconds", [0.5, None])
def test_a_crop_under_augmentation_is_the_datas(tmp_path, seconds):
    (path := tmp_path / "own.yaml").write_text(f"extends: hfmse-small\naugmentation:\n  crop_seconds: {seconds or ''}")
    expected = load_config("hfmse-small", [f"data.crop_seconds={seconds or 'null'}"])
    assert (
        load_config(path) == load_config("hfmse-small", [f"augmentation.crop_seconds={seconds or 'null'}"]) == expected
    )
    assert load_config(path, ["data.crop_seconds=2"]).data.crop_seconds == 2


@pytest.mark.parametrize("name", ["ss-fmse", "ss-fmse-24k", "hfmse", "combined", "ss-fmse-small", "hfmse-small"])
def test_the_temperature_follows_the_vocoder_unless_it_is_given(name):
    sampling = replace(load_config(name).sampling, solver="euler")
    assert replace(sampling, vocoder="mel-gain", solver="mean").noise_scale == 1
    assert [replace(sampling, vocoder=vocoder).noise_scale for vocoder in ("mel-gain", "griffin-lim", "bigvgan")] == [
        0,
        0,
        1,
    ]
    assert replace(sampling, vocoder="mel-gain", temperature=0.5).noise_scale == 0.5
