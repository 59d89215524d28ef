import shutil

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from noisemill.recipes.errors import UserError
from noisemill.training.config import SamplingConfig
from noisemill.training.enhance_files import enhance_file, pair_outputs
from noisemill.training.enhancer import Enhancer
from support import RATE, decibels, hiss, read_samples, voice, write

CPU = torch.device("cpu")
QUICK = SamplingConfig(steps=2, temperature=0)


@pytest.fixture(scope="module")
def enhancer(tiny_run):
    return Enhancer(tiny_run, CPU)


@pytest.fixture
def transparent(tiny_run):
    """With its output layer at zero, the residual head generates the noisy mel itself."""
    enhancer = Enhancer(tiny_run, CPU)
    for parameter in enhancer.model.backbone.output.parameters():
        parameter.data.zero_()
    return enhancer


def test_conditions_equal_those_that_the_build_stored(enhancer, light_dataset):
    samples = sorted(read_samples(light_dataset.folder), key=lambda sample: sample["json"]["level_dbfs"])
    for sample in (samples[0], samples[40], samples[-1]):
        for kind, embedding in enhancer.embeddings(sample["noisy"].astype(np.float32)).items():
            assert embedding.dtype == sample[kind].dtype
            np.testing.assert_allclose(embedding, sample[kind], atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize(("rate", "seconds", "gain"), [(16000, 1.0001, 1), (8000, 0.7, 1e-3), (44100, 9.013, 30)])
def test_length_level_and_alignment_survive_the_whole_path(transparent, rate, seconds, gain):
    time = np.arange(round(seconds * rate)) / rate
    audio = gain * 0.1 * np.hanning(len(time)) * np.sin(2 * np.pi * (300 + 100 * time) * time)
    output = transparent.enhance(audio, rate, QUICK)
    assert output.shape == audio.shape
    assert decibels(output - audio, audio) < -40


@pytest.mark.parametrize("vocoder", ["mel-gain", "griffin-lim"])
@pytest.mark.parametrize("length", [1, 100, 4095])
def test_very_short_and_silent_clips(enhancer, length, vocoder):
    sampling = SamplingConfig(steps=2, vocoder=vocoder)
    output = enhancer.enhance(hiss(1)[:length], 48000, sampling)
    assert output.shape == (length,) and np.abs(output).max() < 2
    assert not enhancer.enhance(np.zeros(length), 48000, sampling).any()


def test_the_seed_decides_the_result(enhancer):
    first, again, other = (enhancer.enhance(voice(1), RATE, SamplingConfig(steps=2), seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_run_trained_on_a_gpu_enhances_alike_on_both_devices(fit, light_dataset, tmp_path):
    fit(light_dataset.folder, tmp_path, device="cuda")
    on_cpu, on_gpu = (Enhancer(tmp_path, torch.device(name)).enhance(voice(3), RATE) for name in ("cpu", "cuda"))
    assert decibels(on_gpu - on_cpu, on_cpu) < -30


def test_another_encoder_is_refused(build, fit, tiny_qwen, tmp_path):
    model = shutil.copytree(tiny_qwen, tmp_path / "qwen")
    dataset = build(embeddings={"semantic": {"model": str(model)}, "speaker": None})
    fit(dataset.folder, tmp_path / "run", "model.speaker=null")
    weights = {name: 2 * value for name, value in load_file(model / "model.safetensors").items()}
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="is not the semantic encoder"):
        Enhancer(tmp_path / "run", CPU)

    moved, sample = Enhancer(tmp_path / "run", CPU, {"semantic": str(tiny_qwen)}), read_samples(dataset.folder)[0]
    noisy = sample["noisy"].astype(np.float32)
    np.testing.assert_allclose(moved.embeddings(noisy)["semantic"], sample["semantic"], atol=5e-3)
    # Qwen2-Audio hears level, so a very quiet file is raised to the quietest that it heard in the build.
    quiet, quieter = (moved.embeddings(gain * noisy)["semantic"] for gain in (1e-2, 1e-4))
    np.testing.assert_allclose(quiet, quieter, atol=1e-2)


@pytest.mark.parametrize(
    ("name", "subtype", "gain", "expected"),
    [("a.flac", "PCM_16", 1, "PCM_16"), ("a.mp3", None, 1, "FLOAT"), ("a.wav", "FLOAT", 20, "FLOAT")],
)
def test_a_file_keeps_its_rate_channels_and_level(transparent, tmp_path, name, subtype, gain, expected):
    left = gain * voice(1, rate=12000)
    path = write(tmp_path / name, np.stack([left, 0.1 * left], axis=1), 12000, subtype=subtype)
    enhance_file(transparent, path, tmp_path / "out.wav", QUICK, 0)
    (before, _), (after, rate) = soundfile.read(path), soundfile.read(tmp_path / "out.wav")
    assert (after.shape, rate, soundfile.info(tmp_path / "out.wav").subtype) == (before.shape, 12000, expected)
    np.testing.assert_allclose(after.std(axis=0), before.std(axis=0), rtol=0.03)


def test_no_input_is_overwritten_and_no_output_is_shared(tmp_path):
    first, second = write(tmp_path / "in/a/x.wav", voice(0.1)), write(tmp_path / "in/b/x.flac", voice(0.1))
    out = tmp_path / "out"
    assert pair_outputs([tmp_path / "in"], out) == {first: out / "a/x.wav", second: out / "b/x.wav"}
    with pytest.raises(UserError, match="would both become"):
        pair_outputs([first, second], out)
    out.symlink_to(first.parent)
    with pytest.raises(UserError, match="would be overwritten"):
        pair_outputs([first], out)
