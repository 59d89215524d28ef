import runpy
import shutil
import sys

import fsspec
import manual
import numpy as np
import onnx
import onnxruntime
import pytest
from tiny_models import save_tiny_run

from noisemill import training
from noisemill.common.errors import UserError
from noisemill.training.enhancer import Enhancer
from noisemill.training.exporting import graph
from support import RATE, decibels, hiss, voice, write

run_bare = runpy.run_path(str(manual.ROOT / "benchmarks/bare_onnx.py"))["run_bare"]


@pytest.fixture
def traced(exported, monkeypatch):
    """Spares another trace: every run's graph is that of `exported`."""
    monkeypatch.setattr(graph, "make_graph", lambda enhancer: onnx.load(exported / "model.onnx"))


def test_without_torch_it_agrees_with_enhance_at_any_length(exported):
    # About the shortest clip, a frame, a window of 12 s and a vocoder's block.
    edges = [1, 159, 1599, 1600, 1601, 12 * RATE + 159, 12 * RATE + 160, 2048 * 160 - 1, 2048 * 160, 65 * RATE + 1]
    speech = voice(66, pauses=True) + hiss(66) / 10
    clips = [speech[:length] for length in [*edges, *np.random.default_rng(0).integers(1600, 3 * RATE, 12)]]
    short = speech[:RATE]
    clips += [1e-6 * short, 300 * short, short + 0.3, np.pad(short + 0.3, (9, 5000)), np.pad(short, (RATE, 15 * RATE))]
    clips = [clip.astype(np.float32) for clip in clips]
    expected = Enhancer(exported / "run", "cpu").enhance_many(clips, RATE)
    for clip, result, wanted in zip(clips, run_bare(exported / "model.onnx", clips)[0], expected, strict=True):
        assert result.shape == clip.shape and result.dtype == np.float32
        assert np.square(result - wanted).sum() < 1e-7 * np.square(wanted).sum(), len(clip)
    assert decibels(expected[6] - clips[6], clips[6]) > -15  # The model does something.


@pytest.mark.parametrize("length", [0, 1, RATE, 13 * RATE])
def test_silence_stays_silent(exported, length):
    session = onnxruntime.InferenceSession(exported / "model.onnx")
    (result,) = session.run(None, {"audio": np.zeros(length, np.float32)})
    assert result.shape == (length,) and not result.any()


def test_the_file_is_plain_onnx_and_names_no_path(exported):
    onnx.checker.check_model(model := onnx.load(exported / "model.onnx"))
    assert not model.functions and [opset.domain for opset in model.opset_import] == [""]
    assert b".py" not in onnx.printer.to_text(model).encode()


def test_a_file_that_differs_from_the_model_is_not_kept(exported, traced, tmp_path):
    other = save_tiny_run(tmp_path / "other", seed=1)
    earlier = shutil.copy(exported / "model.onnx", tmp_path / "model.onnx")
    with pytest.raises(UserError, match=r"agrees with the model to -?\d+ dB, and must to 50"):
        training.export(other, earlier)
    assert earlier.read_bytes() == (exported / "model.onnx").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "other"]


def test_the_command_reads_and_writes_urls_and_replaces_its_own_file(command, exported, traced, url):
    fsspec.filesystem("s3").put(f"{exported}/run/model.safetensors", f"{url}/run/model.safetensors")
    fsspec.filesystem("s3").pipe(f"{url}/model.onnx", (exported / "model.onnx").read_bytes()[:100])
    result = command("export", f"{url}/run", "--out", f"{url}/model.onnx")
    assert result.returncode == 0 and "mono audio at 16,000 Hz" in result.stdout, result.stderr
    assert fsspec.filesystem("s3").cat(f"{url}/model.onnx") == (exported / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("sampling.vocoder=griffin-lim", "its vocoder is griffin-lim"),
        ("sampling.temperature=0.5", "random noise, at a temperature of 0.5"),
        ("model.mel.style=bigvgan", "style is bigvgan"),
    ],
)
def test_a_one_step_run_that_cannot_be_exported_is_told_why(tmp_path, override, reason):
    with pytest.raises(UserError, match=reason):
        training.export(save_tiny_run(tmp_path / "run", override), tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_a_papers_model_is_told_every_reason(tiny_run, tmp_path):
    with pytest.raises(UserError, match=r"a transformer.*semantic encoder.*speaker encoder"):
        training.export(tiny_run, tmp_path / "model.onnx")


def test_the_commands_mistakes_are_named(command, exported, light_dataset, tmp_path):
    run, data, out, mine = exported / "run", light_dataset.folder, tmp_path / "model.onnx", tmp_path / "mine.onnx"
    mine.write_bytes(b"another model")
    for words, message in [
        ((run, "--out", tmp_path / "folder"), "ends in .onnx"),
        ((run, "--out", mine), "not an earlier export"),
        ((run, "--out", out, "--split", "test"), "--split is for a dataset"),
        ((run, "--out", out, "--max-attenuation-db", "-3"), "max_attenuation_db"),
        ((run, "--out", out, "--enrolment", write(tmp_path / "me.wav", voice(2))), "takes no enrolment"),
        ((data, "--out", out), "has no model.safetensors"),
        ((data, "--out", tmp_path / "folder", "--enrolment", "me.wav"), "--enrolment is for a run"),
    ]:
        result = command("export", *words)
        assert result.returncode == 2 and message in " ".join(result.stderr.split()), result.stderr
    assert mine.read_bytes() == b"another model" and {path.name for path in tmp_path.iterdir()} == {
        "mine.onnx",
        "me.wav",
    }


def test_a_missing_extra_is_named(exported, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match=r'onnxscript is not installed.*"\.\[onnx\]"'):
        training.export(exported / "run", tmp_path / "model.onnx")
