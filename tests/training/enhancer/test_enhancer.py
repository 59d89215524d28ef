import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from rich.progress import Progress
from safetensors.torch import load_file, save_file

from noisemill.common.errors import UserError
from noisemill.training.enhancer import files as files_module
from noisemill.training.enhancer import recordings
from noisemill.training.enhancer import waveforms as enhancer_module
from noisemill.training.enhancer.files import enhance_files, pair_outputs
from noisemill.training.enhancer.waveforms import Enhancer
from support import RATE, decibels, hiss, read_samples, voice, write


@pytest.fixture(scope="module")
def enhancer(tiny_run):
    return Enhancer(tiny_run, "cpu", steps=2, temperature=1)


@pytest.fixture(scope="module")
def transparent(tiny_run):
    """With its output layer at zero, the residual head generates the noisy mel itself."""
    enhancer = Enhancer(str(tiny_run), "cpu", steps=2, temperature=0)
    for parameter in enhancer.model.backbone.output.parameters():
        parameter.data.zero_()
    return enhancer


def conditions_of(enhancer, audio):
    """The model's inputs for each window."""
    seen, conditions = [], enhancer.model.conditions
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(enhancer.model, "conditions", lambda inputs: seen.append(inputs) or conditions(inputs))
        enhancer.enhance(audio, RATE)
    return seen


def enhance_paths(enhancer, inputs, out):
    return enhance_files(enhancer, pair_outputs(inputs, out), out, 0, Progress(disable=True))


@pytest.mark.parametrize(
    ("seconds", "rate", "expected"),
    [
        (1, 16000, [-0.00797, 0.144211, -0.106813, 0.001749, -0.049435, 0.034144]),
        (5, 22050, [-0.006758, 0.124231, -0.054235, -0.011326, 0.100089, -0.006871]),
    ],
)
def test_a_format_1_checkpoint_gives_what_its_release_gave(format_1_run, monkeypatch, seconds, rate, expected):
    # That release dropped the band above the model's.
    monkeypatch.setattr(enhancer_module, "top_band_gains", lambda mel, generated, *_: 0 * generated[..., 0])
    output = Enhancer(format_1_run, "cpu").enhance(voice(seconds, rate=rate), rate, seed=3)
    np.testing.assert_allclose(output[np.linspace(0, len(output) - 1, 6).astype(int)], expected, atol=1e-5)


def test_conditions_equal_those_that_the_build_stored(enhancer, light_dataset):
    samples = sorted(read_samples(light_dataset.folder, "train"), key=lambda sample: sample["json"]["level_dbfs"])
    for sample in (samples[0], samples[20], samples[-1]):
        (inputs,) = conditions_of(enhancer, sample["noisy"])
        for kind in ("semantic", "speaker"):
            embedding = getattr(inputs, kind)[0].numpy()
            assert embedding.dtype == sample[kind].dtype
            np.testing.assert_allclose(embedding, sample[kind], atol=1e-3, rtol=2e-3)


def test_windows_share_a_speaker_embedding_that_pauses_do_not_enter(enhancer):
    windows = conditions_of(enhancer, np.concatenate([1e-3 * hiss(8), voice(4)]))
    assert len(windows) > 4 and all(torch.equal(window.speaker, windows[0].speaker) for window in windows)
    assert not torch.equal(windows[0].semantic, windows[1].semantic)
    speech, pause = (conditions_of(enhancer, audio)[0].speaker for audio in (voice(1.5), hiss(1.5)))
    assert (windows[0].speaker - speech).norm() < (windows[0].speaker - pause).norm()


def test_windows_that_disagree_are_joined_without_a_step(format_1_run, monkeypatch):
    def louder_and_softer(model, clips, sampling):
        return ((key, conditions - number % 2) for number, (key, conditions, _) in enumerate(clips))

    monkeypatch.setattr(enhancer_module, "generate_each", louder_and_softer)
    tone = 0.1 * np.sin(2 * np.pi * 1000 * np.arange(9 * RATE) / RATE)
    levels_db = 20 * np.log10(Enhancer(format_1_run, "cpu").enhance(tone, RATE).reshape(-1, 32).std(axis=1))[50:-50]
    assert np.ptp(levels_db) > 17 and np.abs(np.diff(levels_db)).max() < 0.2  # In 2 ms.


@pytest.mark.slow
def test_memory_does_not_grow_with_a_files_length(format_1_run, tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "SPOOL_MEMORY_BYTES", 1 << 16)
    enhancer, peaks = Enhancer(format_1_run, "cpu", steps=1), []
    for seconds in (70, 350):
        path = write(tmp_path / f"{seconds}.wav", hiss(seconds, rate=8000), 8000)
        tracemalloc.start()
        assert not enhance_paths(enhancer, [path], tmp_path / "out")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["350.wav", "70.wav"]


@pytest.mark.parametrize(("rate", "seconds", "gain"), [(16000, 1.0001, 1), (8000, 0.7, 1e-3), (44100, 9.013, 30)])
def test_length_level_and_alignment_survive_the_whole_path(transparent, rate, seconds, gain):
    time = np.arange(round(seconds * rate)) / rate
    audio = gain * 0.1 * np.hanning(len(time)) * np.sin(2 * np.pi * (300 + 100 * time) * time)
    output = transparent.enhance(audio, rate)
    assert output.shape == audio.shape
    assert decibels(output - audio, audio) < -40


@pytest.mark.parametrize("vocoder", ["mel-gain", "griffin-lim"])
def test_very_short_and_silent_clips(tiny_run, vocoder):
    enhancer = Enhancer(tiny_run, "cpu", steps=2, temperature=1, vocoder=vocoder)
    for length in (0, 1, 100, 4095):
        output, silence = enhancer.enhance_many([hiss(1)[:length], np.zeros((length, 2))], 48000)
        assert output.shape == (length,) and (np.abs(output) < 2).all() and output.any() == bool(length)
        assert silence.shape == (length, 2) and not silence.any()


def test_the_seed_decides_the_result(enhancer):
    first, again, other = (enhancer.enhance(voice(1), RATE, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_no_bit_of_a_result_depends_on_other_clips_or_channels(enhancer):
    clips = [voice(seconds, seed) for seed, seconds in enumerate([0.9, 0.6, 4.5, 0.9, 0.05])]
    alone = [enhancer.enhance(clip, RATE) for clip in clips]
    *together, stereo = enhancer.enhance_many([*clips, np.stack([clips[3], clips[0]], axis=1)], RATE)
    assert all(map(np.array_equal, [*together, *stereo.T], [*alone, alone[3], alone[0]]))


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros((2, 8000)), RATE, "transpose it"),
        (np.zeros(8000, np.int16), RATE, "int16, not floats"),
        (np.full(8000, np.inf), 8000, "not finite"),
        (np.zeros(8000), 16, "sample rate is 16 Hz"),
    ],
)
def test_a_bad_array_is_refused(enhancer, audio, rate, message):
    with pytest.raises(UserError, match=message):
        enhancer.enhance(audio, rate)


def test_guidance_is_refused_for_a_model_that_did_not_learn_it(format_1_run):
    with pytest.raises(UserError, match=r"trained without model\.guidance"):
        Enhancer(format_1_run, guidance=1)


def test_the_commands_options_reach_the_sampler(command, fit, light_dataset, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    fit(light_dataset.folder, run, f"model.mel.sample_rate={RATE}", name="combined-small")
    path = write(tmp_path / "a.wav", voice(1), subtype="FLOAT")
    options = {"steps": 2, "solver": "midpoint", "guidance": 3, "temperature": 0.5}
    result = command("enhance", run, path, "--out", out, "--seed=5", *(f"--{k}={v}" for k, v in options.items()))
    assert result.returncode == 0, result.stderr
    output = soundfile.read(out / "a.wav")[0]
    for change in ({}, {"solver": "euler"}, {"guidance": 0}):
        expected = Enhancer(run, **options | change).enhance(voice(1), RATE, seed=5)
        assert np.allclose(output, expected, atol=1e-5) == (not change)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_run_trained_on_a_gpu_enhances_alike_on_both_devices(fit, light_dataset, tmp_path):
    fit(light_dataset.folder, tmp_path, device="cuda")
    on_cpu, on_gpu = (Enhancer(tmp_path, name).enhance(voice(3), RATE) for name in ("cpu", "cuda"))
    assert decibels(on_gpu - on_cpu, on_cpu) < -30


def test_another_encoder_is_refused(build, fit, tiny_qwen, tmp_path):
    model = shutil.copytree(tiny_qwen, tmp_path / "qwen")
    dataset = build(embeddings={"semantic": {"model": str(model)}, "speaker": None})
    fit(dataset.folder, tmp_path / "run", "model.speaker=null")
    weights = {name: 2 * value for name, value in load_file(model / "model.safetensors").items()}
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="is not the semantic encoder"):
        Enhancer(tmp_path / "run", "cpu")

    moved, sample = (
        Enhancer(tmp_path / "run", "cpu", {"semantic": str(tiny_qwen)}),
        read_samples(dataset.folder, "train")[0],
    )
    noisy = sample["noisy"].astype(np.float32)
    np.testing.assert_allclose(conditions_of(moved, noisy)[0].semantic[0], sample["semantic"], atol=5e-3)
    # Qwen2-Audio hears level, so a very quiet file is raised to the quietest that it heard in the build.
    quiet, quieter = (conditions_of(moved, gain * noisy)[0].semantic for gain in (1e-2, 1e-4))
    np.testing.assert_allclose(quiet, quieter, atol=1e-2)


@pytest.mark.parametrize(
    ("name", "subtype", "gain", "expected"),
    [("a.flac", "PCM_16", 1, "PCM_16"), ("a.mp3", None, 1, "FLOAT"), ("a.wav", "FLOAT", 20, "FLOAT")],
)
def test_a_file_keeps_its_rate_channels_and_level(transparent, tmp_path, name, subtype, gain, expected):
    left = gain * voice(1, rate=12000)
    path = write(tmp_path / name, np.stack([left, 0.1 * left], axis=1), 12000, subtype=subtype)
    assert not enhance_paths(transparent, [path], tmp_path / "out")
    (before, _), (after, rate) = soundfile.read(path), soundfile.read(tmp_path / "out/a.wav")
    assert (after.shape, rate, soundfile.info(tmp_path / "out/a.wav").subtype) == (before.shape, 12000, expected)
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


def test_outputs_that_meet_through_a_link_or_an_accent_are_refused(tmp_path):
    composed, decomposed = (write(tmp_path / name, voice(0.1)) for name in ("1/\u00e9.wav", "2/e\u0301.wav"))
    with pytest.raises(UserError, match="would both become"):
        pair_outputs([composed, decomposed], tmp_path / "out")
    for folder in "ab":
        write(tmp_path / "in" / folder / "x.wav", voice(0.1))
    (tmp_path / "out/a").mkdir(parents=True)
    (tmp_path / "out/b").symlink_to("a")
    with pytest.raises(UserError, match="would both become"):
        pair_outputs([tmp_path / "in"], tmp_path / "out")


def test_each_bad_file_is_named_and_the_rest_are_written(enhancer, tmp_path, monkeypatch):
    monkeypatch.setattr(files_module, "GROUP_TRACKS", 2)
    folder, out = tmp_path / "in", tmp_path / "out"
    for name in ("cut.flac", "good.wav", "sub/good.flac"):
        write(folder / name, voice(1))
    (folder / "cut.flac").write_bytes((folder / "cut.flac").read_bytes()[:9000])
    write(folder / "empty.wav", np.zeros(0))
    write(folder / "late.wav", np.append(voice(5), np.nan), subtype="FLOAT")
    (folder / "lost.wav").symlink_to("nowhere")
    (folder / "pcm.raw").write_bytes(bytes(4000))
    failures = enhance_paths(enhancer, [folder, folder / "pcm.raw"], out)
    names = ["cut.flac", "empty.wav", "late.wav", "lost.wav", "pcm.raw"]
    assert [failure.partition(": ")[0] for failure in failures] == [str(folder / name) for name in names]
    assert {path for path in out.rglob("*") if path.is_file()} == {out / "good.wav", out / "sub/good.wav"}


def test_a_result_too_large_for_wav_is_rf64(transparent, tmp_path, monkeypatch):
    monkeypatch.setattr(files_module, "WAV_MOST_BYTES", 1000)
    assert not enhance_paths(transparent, [write(tmp_path / "a.wav", voice(1))], tmp_path / "out")
    info = soundfile.info(tmp_path / "out/a.wav")
    assert (info.format, info.frames) == ("RF64", RATE)
