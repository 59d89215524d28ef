"""The manual's Python runs, and so does its tutorial."""

import csv
import re
import shutil
from contextlib import nullcontext

import manual
import pytest
import soundfile

import support
from noisemill.training.enhancer import Enhancer
from noisemill.training.evaluation.metrics import METRICS

TUTORIAL = manual.ROOT / "docs/tutorial.md"
EXTENDING = manual.ROOT / "docs/extending.md"
NEEDS_A_NETWORK = r"s3://|address=|download\("
# test_storage.py runs the first on a dataset of bytes, and test_cards.py the second in a process that is offline.
RUN_ELSEWHERE = r"semantic_range|load_dataset"
SHORT_TRAINING = ["--set", "trainer.steps=4", "--set", "trainer.warmup_steps=1", "--set", "trainer.previews=0"]


def scored():
    with open("scores/summary.csv") as table:
        return {(row["system"], row["metric"]) for row in csv.DictReader(table) if int(row["n"])}


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return support.write(tmp_path / "recording.wav", support.voice(1.5, 99) + support.hiss(1.5, 99) / 4)


@pytest.mark.parametrize("page", manual.pages_with("python"), ids=lambda page: page.name)
def test_python_runs(
    page, recording, corpus, light_dataset, tiny_run, command, executor, tmp_path, monkeypatch, request
):
    """A page's blocks run in turn, among the files that the manual's commands would have made."""
    monkeypatch.setattr("noisemill.pipeline.executor.ray_executor.local_executor", lambda *_: nullcontext(executor))
    support.write_recipe(tmp_path / "recipe.yaml", corpus)
    shutil.copytree(light_dataset.folder, "data/v1")
    shutil.copytree(tiny_run, "runs/small")
    blocks = manual.blocks(page, "python")
    if "plain/v1" in "".join(blocks):
        assert command("export", "data/v1", "--out", "plain/v1").returncode == 0
    if "data/remixable" in "".join(blocks):
        shutil.copytree(request.getfixturevalue("remixable").folder, "data/remixable")
    if "model.onnx" in "".join(blocks):
        shutil.copy(request.getfixturevalue("exported") / "model.onnx", tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks:
        code = compile(block, page.name, "exec")
        if not re.search(f"{NEEDS_A_NETWORK}|{RUN_ELSEWHERE}", block):
            exec(code, names)


def test_the_example_metric_and_vocoder_do_what_the_page_says(tiny_run, tmp_path, monkeypatch):
    """In this process, since the tests' Ray started without the example's package."""
    manual.save_files(EXTENDING, tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "studio")
    noisy = support.voice(1.5, 99) + support.hiss(1.5, 99) / 4
    plain, gentle = (
        Enhancer(tiny_run, "cpu", steps=1, vocoder=name).enhance(noisy, support.RATE)
        for name in ("mel-gain", "studio_models:Gentle")
    )
    assert gentle == pytest.approx(0.9 * plain + 0.1 * noisy, abs=1e-5) and gentle != pytest.approx(plain, abs=1e-5)
    assert METRICS.find("studio_models:LevelError")().score(noisy, noisy / 10) == pytest.approx(20)


@pytest.mark.slow
def test_the_tutorial_leads_from_audio_to_scores(recording, command, tmp_path):
    support.write_corpus(tmp_path / "audio", support.clean_voice)
    manual.save_files(TUTORIAL, tmp_path)
    for arguments in manual.commands(TUTORIAL):
        result = command(*arguments, *(SHORT_TRAINING if arguments[0] == "train" else ()))
        assert result.returncode == 0, (arguments, result.stderr)
    assert soundfile.info("enhanced/recording.wav").frames == soundfile.info(recording).frames
    assert (tmp_path / "data/v1/report.html").exists() and (tmp_path / "scores/report.html").exists()
    assert {("unprocessed", "stoi"), ("quick", "stoi")} <= scored()
