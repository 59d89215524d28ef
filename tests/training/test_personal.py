"""Models that keep one enrolled voice: training, enhancing and scoring."""

import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from rich.progress import Progress

import support
from noisemill.common.errors import UserError
from noisemill.manifests.audio.resampling import resample
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.samples.draws import QuickRng
from noisemill.pipeline.samples.mixing import change_speed
from noisemill.training.enhancer import Enhancer
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import Splits
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.systems.naming import System
from noisemill.training.models.sampling import enhance_batch
from noisemill.training.trainer.augmentation import other_microphone
from noisemill.training.trainer.checkpoint import load_checkpoint, save_checkpoint
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.initial_model import initial_model
from noisemill.training.trainer.job import Job
from noisemill.training.trainer.loop import train
from noisemill.training.trainer.training_data import open_data

CPU, RATE = torch.device("cpu"), support.RATE
STORED = "data={remix: false, mix: null, crop_seconds: null}"
NARROW = [
    "model.band_split={layers: 2, width: 16}",
    "model.listener=null",
    "trainer={steps: 2, warmup_steps: 1, batch_seconds: 4, loader_workers: 0, previews: 1}",
]


@pytest.fixture(scope="module")
def enrolled(made_once, request):
    """One of its test speakers has a single segment, and so no enrolment."""

    def fill(folder):
        root = support.write_corpus(folder / "sources")
        (root / "speech/s2/1.flac").unlink()
        recipe = support.recipe_for(
            folder,
            root,
            splits={"pin": {"test": ["speech:s1", "speech:s2"]}, "voices": None},
            mix={"talker_probability": 0.5},
            embeddings=support.LIGHT_ENCODERS,
            groups={"positives": 1, "negatives": 1, "enrolment_seconds": 2},
            shards={"remixable": True},
        )
        build_dataset(recipe, folder / "dataset", request.getfixturevalue("plain_executor"))

    return Dataset(made_once("enrolled", fill) / "dataset")


def train_and_stir(name, data, run, **options):
    """Two steps leave the weights near zero, where no condition would show."""
    train(load_config(name, NARROW), data.folder, run, CPU, Progress(disable=True), **options)
    model, info = load_checkpoint(run)
    for weight in model.backbone.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    save_checkpoint(run, model, info)


@pytest.fixture(scope="module")
def quick(enrolled, made_once):
    return made_once("plain quick", lambda run: train_and_stir("quick", enrolled, run))


@pytest.fixture(scope="module")
def personal(enrolled, quick, made_once):
    return made_once("personal run", lambda run: train_and_stir("personal", enrolled, run, init_from=quick))


def test_it_starts_as_the_run_that_it_is_given(enrolled, quick, tmp_path):
    job = Job(load_config("personal", NARROW), enrolled.folder, tmp_path, init_from=quick)
    data = open_data(job, CPU)
    save_checkpoint(tmp_path, model := initial_model(job, data.info, data.embed), data.info)
    assert model.speaker.mean.any() and model.profile.mean.any()  # Its new adapters are calibrated.
    (started := Enhancer(tmp_path)).enrol(support.voice(2, 1), RATE)
    noisy = support.voice(5) + support.hiss(5)
    np.testing.assert_allclose(started.enhance(noisy, RATE), Enhancer(quick).enhance(noisy, RATE), atol=1e-5)


def test_it_trains_on_the_enrolment_and_its_embedding_at_the_samples_speed(enrolled, personal, tmp_path):
    overrides = [*NARROW, "data.mix.speed={choices: [1, 1.25]}"]
    data = open_data(Job(load_config("personal", overrides), enrolled.folder, tmp_path), CPU)
    embedder, speeds = Enhancer(personal).embedder, set()
    for served in [*data.train, *data.train]:
        (batch,) = data.embed([served])
        for row, sample in enumerate(batch.metadata):
            speeds.add(speed := sample.get("speed", 1))
            clip, played = (b.enrolment[row, : b.enrolment_lengths[row]].numpy() for b in (served, batch))
            np.testing.assert_array_equal(played, change_speed(clip, speed, round(len(clip) / speed)))
            (expected,) = embedder.embed("speaker", [played], RATE)
            np.testing.assert_allclose(batch.speaker[row], expected, atol=2e-3)
            assert torch.allclose(batch.speaker[row], batch.enrolment_speaker[row], atol=2e-3) == (speed == 1)
    assert speeds == {1, 1.25}


@pytest.mark.parametrize("samples", ["data.mix.speed=1", STORED])
def test_only_training_hears_enrolments_through_other_microphones(enrolled, personal, tmp_path, samples):
    config = load_config("personal", [*NARROW, samples, "augmentation.microphone_probability=0.5"])
    data, again = (open_data(Job(config, enrolled.folder, tmp_path), CPU) for _ in range(2))
    embedder, changed = Enhancer(personal).embedder, set()
    for served in data.train:
        (batch,), (plain,) = data.embed_augmented([served]), data.embed([served])
        assert torch.equal(plain.enrolment, served.enrolment) and torch.equal(plain.speaker, served.enrolment_speaker)
        assert torch.equal(batch.enrolment_lengths, served.enrolment_lengths)
        for row, length in enumerate(batch.enrolment_lengths):
            changed.add(not torch.equal(batch.enrolment[row], served.enrolment[row]))
            (expected,) = embedder.embed("speaker", [batch.enrolment[row, :length].numpy()], RATE)
            np.testing.assert_allclose(batch.speaker[row], expected, atol=2e-3)
    assert changed == {False, True}
    (resumed,) = again.embed_augmented([served])
    assert torch.equal(resumed.enrolment, batch.enrolment) and torch.equal(resumed.speaker, batch.speaker)


def test_other_microphones_cut_either_end_of_the_band_or_both_or_neither():
    impulse = np.float32(np.arange(RATE) == RATE // 2)
    clips = [other_microphone(impulse, RATE, QuickRng(seed)) for seed in range(40)]
    gains = np.abs(np.fft.rfft(clips))  # By hertz.
    assert gains[:, 500:2900].min() > 0.03
    assert len({(row[0] < 1e-3, row[6000:].max() < 1e-3) for row in gains}) == 4


def test_enhancement_matches_an_enrolment_of_any_rate_as_training_does(enrolled, personal, tmp_path):
    config = load_config("personal", [*NARROW, STORED, "augmentation.microphone_probability=0"])
    data = open_data(Job(config, enrolled.folder, tmp_path), CPU)
    batch, enhancer = next(data.embed(data.valid)).first(1), Enhancer(personal)
    noisy, clip = batch.noisy[0, : batch.lengths[0]], batch.enrolment[0, : batch.enrolment_lengths[0]].numpy()
    expected = enhance_batch(enhancer.model, batch, enhancer.sampling, 0)[1][0, : len(noisy)].numpy()

    enhancer.enrol(clip, RATE)
    assert support.decibels(enhancer.enhance(noisy.numpy(), RATE) - expected, expected) < -45
    frames = enhancer.enrolment_frames
    enhancer.enrol(resample(clip, RATE, 3 * RATE), 3 * RATE)
    torch.testing.assert_close(enhancer.enrolment_frames[..., :90], frames[..., :90], atol=0.05, rtol=0)
    enhancer.enrol(clip, RATE)
    enhancer.enrolment_frames = frames.flip(2)
    assert support.decibels(enhancer.enhance(noisy.numpy(), RATE) - expected, expected) > -25


def test_the_command_keeps_the_voice_of_the_file_that_it_is_given(personal, command, tmp_path):
    noisy = support.write(tmp_path / "noisy.wav", support.voice(2) + support.voice(2, 1), subtype="FLOAT")

    def enhanced(name, audio, rate=RATE):
        voice = support.write(tmp_path / f"{name}.wav", audio, rate, subtype="FLOAT")
        result = command("enhance", personal, noisy, "--out", tmp_path / name, "--enrolment", voice)
        assert result.returncode == 0, result.stderr
        return soundfile.read(tmp_path / name / "noisy.wav")[0]

    first, other = enhanced("first", support.voice(3)), enhanced("other", support.hiss(3))
    # Quiet, padded, and beside a dead channel, as a recorder may leave it.
    untidy = enhanced("untidy", np.pad(0.01 * support.voice(3)[:, None], ((RATE, RATE), (1, 0))))
    assert support.decibels(untidy - first, first) < -60 < -40 < support.decibels(other - first, first)
    in_python = Enhancer(personal, enrolment=tmp_path / "first.wav").enhance(soundfile.read(noisy)[0], RATE)
    np.testing.assert_allclose(in_python, first, atol=1e-6)


@pytest.mark.slow
def test_an_exported_file_holds_the_voice(personal, command, tmp_path):
    voices = [
        support.write(tmp_path / f"{n}.wav", audio) for n, audio in enumerate([support.voice(3), support.hiss(3)])
    ]
    words = ["export", personal, "--out", tmp_path / "model.onnx", "--max-attenuation-db", "none"]
    assert "Give a few seconds of its clean speech" in command(*words).stderr
    result = command(*words, "--enrolment", voices[0])
    assert result.returncode == 0, result.stderr
    noisy = (support.voice(2) + support.voice(2, 1)).astype(np.float32)
    (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"audio": noisy})
    same, other = (
        Enhancer(personal, enrolment=voice, max_attenuation_db=None).enhance(noisy, RATE) for voice in voices
    )
    assert support.decibels(output - same, same) < -70 < -40 < support.decibels(output - other, other)


def test_an_enrolment_that_is_missing_needless_or_useless_is_refused(personal, quick, command, tmp_path):
    voice = support.write(tmp_path / "voice.wav", support.voice(2))
    silence = support.write(tmp_path / "silence.wav", np.pad(support.voice(0.5), RATE))
    (text := tmp_path / "text.wav").write_text("not audio")
    for run, given, message in [
        (personal, None, "Give a few seconds of its clean speech"),
        (quick, voice, "takes no enrolment"),
        (personal, silence, "less than 1 s of sound"),
        (personal, text, f"Cannot use the enrolment {text}"),
        (personal, tmp_path / "absent.wav", "absent.wav"),
    ]:
        result = command("enhance", run, voice, "--out", tmp_path / "out", *(["--enrolment", given] if given else []))
        assert result.returncode == 2 and message in result.stderr and not list(tmp_path.glob("out/*.wav"))
    with pytest.raises(UserError, match="--enrolment FILE"):
        Enhancer(personal).enhance(support.voice(1), RATE)


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.slow
def test_evaluate_gives_each_sample_its_own_enrolment(enrolled, personal, quick, executor, tmp_path, is_stored):
    if not is_stored:  # As on a dataset whose embeddings are not the run's kind.
        model, info = load_checkpoint(personal)
        encoders = {"speaker": info.encoders["speaker"] | {"storage": "float16"}}
        assert encoders != info.encoders
        personal = shutil.copytree(personal, tmp_path / "run")
        save_checkpoint(personal, model, replace(info, encoders=encoders))
    systems = [System("personal", personal), System("quick", quick)]
    results = evaluate(executor, Splits(enrolled.folder), systems, tmp_path / "out", Scoring(("si_sdr",)))
    keys = [row["key"] for row in enrolled.index("test").to_pylist() if row["enrolment_s"]]
    assert results.num_files == len(keys) >= 2 and any("without an enrolment (1)" in n for n in results.notes)
    for key in keys:
        sample = enrolled.sample(key, ["noisy", "enrolment"])
        (enhancer := Enhancer(personal)).enrol(sample["enrolment"], RATE)
        expected = enhancer.enhance(sample["noisy"], RATE)
        outputs = [soundfile.read(path)[0] for path in (tmp_path / "out").rglob(f"{key}.wav")]
        assert sorted(support.decibels(output - expected, expected) < -45 for output in outputs) == [False, True]


def test_data_without_enrolments_is_refused(personal, light_dataset, fit, executor, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"has no enrolments\. Build with groups\.enrolment_seconds"):
        fit(light_dataset.folder, tmp_path / "run", "model.speaker.source=enrolment")
    monkeypatch.setattr("noisemill.training.evaluation.evaluate.check_run", lambda *_: [])  # The two share speakers.
    with pytest.raises(UserError, match="none of these samples has an enrolment"):
        evaluate(
            executor, Splits(light_dataset.folder), [System("it", personal)], tmp_path / "out", Scoring(("si_sdr",))
        )


@pytest.mark.parametrize("data", ["{}", "{crop_seconds: 1}"])
def test_ss_fmse_trains_and_enhances_with_an_enrolment(enrolled, fit, tmp_path, data):
    narrow = "model.semantic.width=8", "model.speaker={width: 8, source: enrolment}", "sampling.vocoder=mel-gain"
    backbone = "model.backbone={layers: 1, width: 32, heads: 2, feed_forward: 32, position_kernel: 3}"
    result = fit(enrolled.folder, tmp_path, *narrow, backbone, f"data={data}", "trainer.steps=4", name="ss-fmse")
    assert result.info.step == 4 and result.last_log["infonce"] > 0
    assert "--enrolment voice.wav" in (tmp_path / "README.md").read_text()
    enhancer, noisy, outputs = Enhancer(tmp_path, steps=2), support.voice(2) + support.hiss(2), []
    for voice in (support.voice(2, 1), support.hiss(2)):
        enhancer.enrol(voice, RATE)
        outputs.append(enhancer.enhance(noisy, RATE))
    assert outputs[0].shape == noisy.shape and np.isfinite(outputs).all() and not np.array_equal(*outputs)
