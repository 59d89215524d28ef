import pytest

from noisemill.recipes.errors import UserError
from noisemill.training.trainer.config import load_config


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
