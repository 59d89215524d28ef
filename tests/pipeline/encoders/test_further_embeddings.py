import shutil

import numpy as np
import pytest
import torch
from tiny_transformers import save_tiny

from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.estimates.size import estimate_bytes
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.training.loader.shard_loader import ShardLoader
from support import NO_ENCODERS, RATE, read_samples, recipe_for


def shard_bytes(dataset):
    return sum(shard.bytes for shard in dataset.description.shards)


@pytest.mark.slow
def test_further_names_are_stored_loaded_audited_estimated_and_reused(executor, corpus, tmp_path):
    content = {"encoder": "transformers", "model": save_tiny(tmp_path / "hubert", "hubert"), "layer": 2}
    further = {"content": content, "coded": {**content, "storage": "uint8"}, "voice": {"encoder": "whisper-stats"}}
    recipe = recipe_for(tmp_path, corpus, embeddings=NO_ENCODERS | further)
    dataset, _ = build_dataset(recipe, tmp_path / "first", executor)

    samples = {sample["json"]["key"]: sample for sample in read_samples(dataset.folder)}
    embedder = Embedder(recipe.embeddings.chosen, torch.device("cpu"))
    batches = list(ShardLoader(dataset.folder, "valid"))
    assert batches
    for batch in batches:
        for row, key in enumerate(batch.keys):
            sample = samples[key]
            assert sample.keys() == {"json", "noisy", "clean", "coded_range", *further}
            for name in ("content", "voice"):
                [expected] = embedder.embed(name, [sample["noisy"].astype(np.float32)], RATE)
                np.testing.assert_allclose(sample[name], expected, atol=5e-3)
            np.testing.assert_array_equal(batch.voice[row], sample["voice"])
            np.testing.assert_array_equal(batch.content[row, : batch.content_lengths[row]], sample["content"])
            np.testing.assert_allclose(batch.coded[row, : batch.coded_lengths[row]], sample["content"], atol=0.03)

    plain = recipe_for(tmp_path, corpus)
    added = [sum(estimate_bytes(variant, dataset.description.splits).values()) for variant in (recipe, plain)]
    without, _ = build_dataset(plain, tmp_path / "plain", executor)
    assert added[0] - added[1] == pytest.approx(shard_bytes(dataset) - shard_bytes(without), rel=0.2)

    moved = str(shutil.copytree(content["model"], tmp_path / "moved"))
    further |= {"content": {**content, "layer": 1}, "coded": {**further["coded"], "model": moved}}
    recipe = recipe_for(tmp_path, corpus, embeddings=NO_ENCODERS | further)
    again, built = build_dataset(recipe, tmp_path / "again", executor, dataset)
    assert built.tally.computed == {"content": len(samples)}
    assert built.tally.copied == {"coded": len(samples), "voice": len(samples)}
    for sample in read_samples(again.folder):
        earlier = samples[sample["json"]["key"]]
        assert [name for name in further if not np.array_equal(sample[name], earlier[name])] == ["content"]

    shard = again.folder / again.description.shards[0].path
    shard.write_bytes(shard.read_bytes().replace(b".voice.npy", b".vocie.npy", 1))
    assert any("voice" in str(problem) for problem in audit_datasets([again], executor.stream).problems)
