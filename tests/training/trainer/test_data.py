import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from rewriting import rewrite_records
from safetensors.torch import load_file

import support
from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.provenance.recordings import holdings_of
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.recipes.embeddings import Embeddings
from noisemill.training import api
from noisemill.training.loader.batches import Batch
from noisemill.training.trainer.checkpoint import load_checkpoint
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.encoders import BatchEmbedder, Voices, load_encoders
from noisemill.training.trainer.feeding import sharing_cores
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.supervision import Stopped
from noisemill.training.trainer.trained_on import trained_on

CPU = torch.device("cpu")
PLAIN = ["model.semantic=null", "model.speaker=null"]
BRIEF = ["trainer.previews=1", "trainer.validation_batches=1"]
FRESH = ["data={remix: true, crop_seconds: 0.5, mix: {snr_db: 3, level_dbfs: [-30, -28]}}", *BRIEF]


@pytest.fixture
def with_encoders(remixable, tmp_path, monkeypatch):
    """It names the light encoders, and stores none of their embeddings."""
    monkeypatch.setattr("noisemill.training.trainer.initial_model.CALIBRATION_SAMPLES", 4)
    encoders = Embedder(Embeddings(**support.LIGHT_ENCODERS).chosen, CPU).identities()
    rewrite_records(
        data := shutil.copytree(remixable.folder, tmp_path / "data"),
        lambda description: description.update(encoders=encoders),
    )
    return data


@pytest.fixture
def stepped(monkeypatch):
    batches, step = [], Learner.step
    monkeypatch.setattr(
        Learner,
        "step",
        lambda learner, drawn, *rest: batches.extend(part.batch for part in drawn) or step(learner, drawn, *rest),
    )
    return batches


def test_fresh_crops_get_their_own_embeddings_and_continue_exactly(fit, with_encoders, stepped, tmp_path, monkeypatch):
    keys = [*FRESH, "trainer.steps=null", "trainer.epochs=2", "trainer.batch_seconds=4", "trainer.loader_workers=1"]
    result = fit(with_encoders, tmp_path / "whole", *keys)
    assert result.last_log["infonce"] > 0 and result.last_log["valid_infonce"] >= 0
    assert (result.info.longest_seconds, result.info.encoder_level_dbfs) == (0.5, (-30, -28))
    inputs = {}
    for batch in stepped:
        for key, noisy, sample in zip(batch.keys, batch.noisy, batch.metadata, strict=True):
            assert len(noisy) == 8000 and sample["snr_db"] == pytest.approx(3, abs=0.1)
            inputs.setdefault(key, []).append(noisy)
    assert not any(torch.equal(*epochs) for epochs in inputs.values())
    encoders, batch = load_encoders(result.info, {}, (), CPU, ""), stepped[0]
    for kind, audio, served in [
        ("semantic", batch.noisy, batch.semantic),
        ("speaker", batch.noisy, batch.speaker),
        ("speaker", batch.clean, batch.positives[:, 0]),
    ]:
        np.testing.assert_array_equal(served, encoders.embed(kind, list(audio.numpy()), 16000))

    step = Learner.step
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Learner, "step", lambda *given: signal.raise_signal(signal.SIGINT) or step(*given))
        fit(with_encoders, tmp_path / "run", *keys)
    assert load_checkpoint(tmp_path / "run")[1].step == 1 < result.info.step / 2
    fit(with_encoders, tmp_path / "run", *keys)
    tensors = (load_file(tmp_path / name / "state.safetensors") for name in ("run", "whole"))
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


def test_negatives_are_the_targets_of_batch_mates_who_are_someone_else():
    links = [[SimpleNamespace(groups=groups)] for groups in (("a", "a2"), ("a2", "b"))]
    described = SimpleNamespace(joins=links[0], voices=SimpleNamespace(ties=links[1]))
    means = SimpleNamespace(
        encoders={"speaker"}, embed=lambda _, clips, rate: [clip.mean(keepdims=True) for clip in clips]
    )
    embed = BatchEmbedder(means, 16000, Voices([SimpleNamespace(description=described)]))
    speakers, clean = ["a", "a2", "b", None, "c"], torch.tensor([1.0, 2, 3, 0, 5])[:, None].repeat(1, 4)
    batch = Batch(
        list("vwxyz"), torch.full((5,), 4), clean + 10, clean, metadata=[{"speaker": speaker} for speaker in speakers]
    )
    whole, alike = embed([batch, batch.first(3)])
    assert whole.speaker.flatten().tolist() == [11, 12, 13, 10, 15]
    assert whole.positives.flatten().tolist() == [1, 2, 3, 0, 5]
    assert whole.negatives[..., 0].tolist() == [[5, 0, 0]] * 3 + [[0, 0, 0], [1, 2, 3]]
    assert (whole.positives_lengths.tolist(), whole.negatives_lengths.tolist()) == ([1, 1, 1, 0, 1], [1, 1, 1, 0, 3])
    assert not alike.positives_lengths.any() and not alike.negatives_lengths.any()


def test_what_cannot_be_trained_on_is_refused_before_anything_is_written(fit, with_encoders, tmp_path):
    same = shutil.copytree(with_encoders, tmp_path / "same")
    for keys, message in [
        (["data.mix.snr_db=3"], "Set remix: true"),
        (["data.weights=[1, 2]"], "Give one for each"),
        (["data.weights=[0]"], "above 0"),
        ([*FRESH, "trainer.batch_samples=1"], "batches have one speaker each"),
        ([*FRESH, "data.where=duration_s > 999"], "Widen the filter"),
    ]:
        with pytest.raises(UserError, match=message):
            fit(with_encoders, tmp_path / "run", *keys)
    rewrite_records(with_encoders, lambda description: description["encoders"]["speaker"].update(fingerprint="other"))
    with pytest.raises(UserError, match=r"not the speaker encoder that \S+ was built with"):
        fit(with_encoders, tmp_path / "run", *FRESH)
    with pytest.raises(UserError, match="different speaker encoders"):
        api.train("ss-fmse-small", [same, with_encoders], tmp_path / "run", overrides=FRESH, progress=False)
    rewrite_records(
        with_encoders, lambda description: description["encoders"]["speaker"].update(encoder="someone:Else")
    )
    with pytest.raises(UserError, match="--trust someone:Else"):
        fit(with_encoders, tmp_path / "run", *FRESH)
    assert not (tmp_path / "run").exists()


def test_a_blend_trains_by_its_weights_and_records_every_dataset(remixable, build, stepped, tmp_path):
    for n in range(3):
        support.write(tmp_path / f"audio/calls/c{n}/a.flac", support.voice(1.2, 500 + n))
    support.write(tmp_path / "audio/hum/h/a.wav", support.hiss(2, 500))
    sources = [support.source("calls", "speech"), support.source("hum", "noise")]
    calls = build(tmp_path / "audio", sources=sources, splits={"fractions": {"train": 1}}, groups={"negatives": 0})
    one_epoch = ["model.backbone.layers=1", "trainer.steps=null", "trainer.epochs=1", "data.crop_seconds=0.5"]

    def train(data, *keys):
        overrides = [*one_epoch, *PLAIN, *BRIEF, *keys]
        return api.train("ss-fmse-small", data, tmp_path / "run", overrides=overrides, device="cpu", progress=False)

    with pytest.raises(UserError, match=r"shards\.remixable"):
        train(calls.folder, "data.remix=true")
    result = train({calls.folder: 3, remixable.folder: 1})
    is_call = [sample["speaker"].startswith("calls:") for batch in stepped for sample in batch.metadata]
    assert abs(sum(is_call) - 0.75 * len(is_call)) < 1 and "valid_loss" in result.last_log
    assert len(result.info.data) == 2
    for dataset, part in zip((calls, remixable), trained_on(tmp_path / "run"), strict=True):
        assert part.table.equals(holdings_of(dataset).table) and part.terms.id == holdings_of(dataset).terms.id
    with pytest.raises(UserError, match=r"whose data\.weights is"):
        train([calls.folder, remixable.folder])
    with pytest.raises(UserError, match="another dataset"):
        train(calls.folder)


@pytest.mark.parametrize(
    ("keys", "threads"),
    [
        ([], 8),
        (["data.remix=true", "trainer.loader_workers=0"], 8),
        (["data.remix=true", *PLAIN], 6),
        (["data.remix=true", "trainer.loader_workers=64", *PLAIN], 4),
        (["data.crop_seconds=2"], 4),
    ],
)
def test_torch_leaves_cores_for_mixing_and_encoders(monkeypatch, keys, threads):
    counts = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    with sharing_cores(load_config("ss-fmse", keys)):
        assert counts == [threads]
    assert counts == [threads, 8]
