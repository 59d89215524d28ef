"""`storage: uint8`, from the arithmetic to each reader."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset

from noisemill.common.errors import UserError
from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.audit.shard_inspection import Expectation, _check_embeddings, _Fault
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.planning.reuse import EarlierDataset
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.pipeline.dataset.records.description import EncoderIdentity
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.pipeline.encoders.embeddings import EmbeddingKey
from noisemill.pipeline.encoders.storage import BLOCK_FRAMES, LEVELS, as_floats, as_quantised, from_members, to_members
from noisemill.recipes.embeddings import EncoderChoice, SemanticChoice
from noisemill.recipes.loading import load_recipe
from noisemill.training import ShardLoader
from support import RATE, description_of, read_samples, recipe_for, voice

CPU = torch.device("cpu")


def relative_error(ours, exact):
    return np.linalg.norm(ours.astype(float) - exact) / np.linalg.norm(exact.astype(float))


@pytest.mark.parametrize("num_frames", [1, 2, 255, 256, 257, 700])
def test_every_value_is_within_half_a_step_of_its_channel_and_block(num_frames):
    rng = np.random.default_rng(num_frames)
    frames = (rng.normal(size=(num_frames, 40)) * 10 ** rng.uniform(-6, 4, 40)).astype(np.float16)
    frames[:, 0], frames[:, 1], frames[:, 2] = 0, 3.3, rng.choice([-65504, 65504], num_frames)
    decoded = as_floats(as_quantised(frames))
    assert (decoded.shape, decoded.dtype) == (frames.shape, np.float16)
    np.testing.assert_array_equal(decoded[:, :3], frames[:, :3])
    for start in range(0, num_frames, BLOCK_FRAMES):
        exact, ours = (each[start : start + BLOCK_FRAMES].astype(float) for each in (frames, decoded))
        assert (abs(ours - exact) <= 0.501 * np.ptp(exact, axis=0) / LEVELS + abs(ours) / 2048 + 3e-8).all()


def test_whisper_on_real_speech_takes_under_55_percent_and_errs_under_1(real_audio):
    speech = [read_whole(str(min(each.glob("*.[fow]*"))), RATE)[0] for each in sorted(real_audio.glob("speech/*"))[:12]]
    clips = [speech[0][:RATE], speech[1][: 4 * RATE], speech[2], np.concatenate(speech)[: 40 * RATE]]
    for exact in Embedder({"semantic": SemanticChoice(encoder="whisper")}, CPU).embed("semantic", clips, RATE):
        stored = as_quantised(exact)
        assert stored.codes.nbytes + stored.ranges.nbytes < 0.55 * exact.nbytes
        assert relative_error(as_floats(stored), exact) < 0.01


def test_an_encoder_gives_the_bytes_that_reuse_makes_of_its_floats(tiny_qwen):
    jobs = {
        EmbeddingKey("semantic", str(seconds)): (voice(seconds) * 32768).astype(np.int16) for seconds in (0.3, 11, 2)
    }
    floats, codes = (
        Embedder({"semantic": SemanticChoice(model=str(tiny_qwen), storage=storage)}, CPU).embed_all(jobs, RATE)
        for storage in ("float16", "uint8")
    )
    np.testing.assert_equal(codes, {job: as_quantised(frames) for job, frames in floats.items()})


def test_codes_are_never_read_without_ranges_that_fit():
    arrays = to_members("semantic", as_quantised(np.ones((300, 4), np.float16)))
    for wrong in ({}, {"semantic_range": arrays["semantic_range"][:1]}):
        with pytest.raises(ValueError, match="semantic_range member is missing, or does not fit"):
            from_members("semantic", {"semantic": arrays["semantic"], **wrong})


@pytest.mark.parametrize(
    ("storage", "low", "fault"),
    [("float16", 0, "semantic is uint8"), ("uint8", np.inf, "not finite"), ("uint8", 9, "ends below its start")],
)
def test_the_audit_checks_codes_and_ranges(storage, low, fault):
    arrays = to_members("semantic", as_quantised(np.ones((50, 4), np.float16)))
    arrays["semantic_range"][0, 0, 2] = low
    encoders = {"semantic": EncoderIdentity.model_construct(width=4, frames_per_second=50, storage=storage)}
    expected = Expectation(Path(), {}, ["semantic"], RATE, "direct", encoders, {}, None)
    with pytest.raises(_Fault, match=fault):
        _check_embeddings(arrays, {"num_samples": RATE, "speaker": "a:b"}, expected)


def test_a_speaker_embedding_cannot_be_bytes(tmp_path, corpus):
    with pytest.raises(UserError, match=r"embeddings\.speaker\.storage"):
        recipe_for(tmp_path, corpus, embeddings={"speaker": {"storage": "uint8"}})


def identities(dataset):
    return description_of(dataset)["encoders"]


def by_key(dataset):
    return {sample["json"]["key"]: sample for sample in read_samples(dataset.folder)}


@pytest.mark.slow
def test_a_dataset_of_bytes_is_built_read_reused_and_exported(light_dataset, executor, tmp_path):
    recipe = load_recipe(light_dataset.folder.parent / "recipe.yaml", ["embeddings.semantic.storage=uint8"])
    converted, built = build_dataset(recipe, tmp_path / "converted", executor, light_dataset)
    exact = by_key(light_dataset)
    assert built.tally.copied["semantic"] == len(exact) and not built.tally.computed
    assert EarlierDataset(converted, identities(light_dataset)).kinds == ("speaker",)
    copied = EarlierDataset(converted, identities(converted)).sample(key := min(exact)).embeddings()
    [frames] = [embedding for job, embedding in copied.items() if job.kind == "semantic"]
    np.testing.assert_equal(frames, as_quantised(exact[key]["semantic"]))

    loaded = {
        key: frames[:length].numpy()
        for batch in ShardLoader(converted.folder, "valid")
        for key, frames, length in zip(batch.keys, batch.semantic, batch.semantic_lengths, strict=True)
    }
    manual = (Path(__file__).parents[3] / "docs/formats.md").read_text()
    [documented] = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "semantic_range" in code]
    shards = sorted(map(str, converted.folder.glob("valid/*.tar")))
    for sample in (samples := list(webdataset.WebDataset(shards, shardshuffle=False))):
        exec(documented, names := {"sample": sample})
        ours = loaded[key := sample["__key__"]]
        assert ours.dtype == np.float16 and 0 < relative_error(ours, exact[key]["semantic"]) < 0.01
        np.testing.assert_array_equal(names["semantic"].astype(np.float16), ours)
    assert len(samples) == len(loaded) > 0

    embedder = Embedder({"semantic": EncoderChoice.recorded(identities(converted)["semantic"])}, CPU)
    [enhancing] = embedder.embed("semantic", [exact[key]["noisy"].astype(np.float32)], RATE)
    assert relative_error(enhancing, ours) < 0.2 * relative_error(exact[key]["semantic"], ours)
    exported = export_dataset(converted, tmp_path / "plain", executor.progress, ["valid"])
    assert exported["splits"]["valid"]["samples"] == len(list(tmp_path.glob("plain/valid/noisy/*"))) == len(loaded)
