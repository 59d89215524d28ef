import shutil
from dataclasses import replace

import pytest
import yaml

from noisemill import pipeline, training
from noisemill.common.errors import UserError
from noisemill.training.enhancer import Enhancer
from noisemill.training.trainer.checkpoint import load_checkpoint, save_checkpoint
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.file_names import LOG, MARKER, WEIGHTS
from noisemill.training.trainer.model_card import write_model_card
from noisemill.training.trainer.summary import describe_data


def test_a_run_that_has_saved_nothing(tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        training.info(tmp_path)
    (tmp_path / MARKER).touch()
    (tmp_path / LOG).write_text('{"step": 1}\n{"step": 2}\n{"ste')
    summary = training.info(tmp_path)
    assert (summary["is_finished"], summary["step"], summary["last_log"]) == (False, 0, {"step": 2})


@pytest.mark.slow
def test_info_and_the_card_say_what_the_run_holds(tiny_run, light_dataset, tmp_path):
    summary, data, (model, _) = training.info(tiny_run), pipeline.info(light_dataset.folder), load_checkpoint(tiny_run)
    assert summary["is_finished"] and summary["step"] == summary["last_log"]["step"] == summary["best"]["step"] == 6
    assert summary["stored_values"] == sum(tensor.numel() for tensor in model.state_dict().values())
    assert [dataset["id"] for dataset in summary["data"]] == [data["id"]] and summary["licences"] == data["licences"]
    card = (tiny_run / "README.md").read_text()
    assert summary["id"] == Enhancer(tiny_run, "cpu").weights_id != data["id"] and summary["id"] in card
    assert data["id"] in card and str(tiny_run.parent) not in card
    shutil.copy(tiny_run / WEIGHTS, tmp_path)
    write_model_card(tmp_path)
    assert (tmp_path / "README.md").read_text() == card
    (tmp_path / WEIGHTS).write_bytes((tiny_run / WEIGHTS).read_bytes()[:-1])
    with pytest.raises(UserError, match="is damaged"):
        training.info(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("licence", "hub_id"), [("CC BY-NC 4.0", "cc-by-nc-4.0"), (None, "unknown")])
def test_the_licences_of_starting_weights_carry_over(tiny_run, tmp_path, licence, hub_id):
    model, info = load_checkpoint(tiny_run)

    def data_under(stated):
        return {**info.data[0], "sources": [{"name": "*talk*", "corpus": "folder", "licence": stated}]}

    save_checkpoint(tmp_path, model, replace(info, data=(data_under(licence),) if licence else ()))
    inherited = describe_data([], tmp_path / WEIGHTS)
    save_checkpoint(tmp_path, model, replace(info, step=2, data=(data_under("MIT"), *inherited)))
    write_model_card(tmp_path)
    _, front_matter, body = (tmp_path / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(front_matter)["license"] == [hub_id, "mit"]
    assert "2 steps of a planned 6" in body and "its starting weights" in body and "*talk*" not in body
    assert not training.info(tmp_path)["is_finished"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "vocoder", "said", "unsaid"),
    [
        ("quick", "mel-gain", ["cannot make up words", "cannot restore", "more than 30 dB"], "can change words"),
        ("quick", "griffin-lim", ["makes the audio anew", "can change words"], "cannot"),
        ("hfmse-small", "mel-gain", ["generates speech, so it can change words"], "cannot make up"),
    ],
)
def test_the_limits_are_those_of_the_model(tiny_run, tmp_path, name, vocoder, said, unsaid):
    model, info = load_checkpoint(tiny_run)
    save_checkpoint(tmp_path, model, replace(info, config=load_config(name, [f"sampling.vocoder={vocoder}"])))
    write_model_card(tmp_path)
    limits = " ".join((tmp_path / "README.md").read_text().partition("## Limits")[2].split())
    assert all(words in limits for words in said) and unsaid not in limits
