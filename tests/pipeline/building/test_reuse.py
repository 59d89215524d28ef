import shutil

import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.embedding import encoder_actors
from noisemill.pipeline.building.planning.reuse import EarlierDataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.encoders.embeddings import EmbeddingKey, audio_hash
from noisemill.recipes.loading import load_recipe
from noisemill.training import ShardLoader
from support import LIGHT_ENCODERS, RATE, description_of, file_bytes, map_here, read_samples, recipe_for, voice, write


@pytest.fixture
def encoded(tmp_path, monkeypatch):
    """The number of clips that each encoder's network was really run on."""
    log = tmp_path / "calls"
    log.touch()

    class CountingActor:
        def __init__(self, *arguments):
            self.actor = encoder_actors.EncoderActor(*arguments)  # Only the driver's is patched.
            for kind, encoder in self.actor.embedder.encoders.items():

                def counted(clips, kind=kind, encode=encoder._encode):
                    with log.open("a") as file:
                        file.write(f"{kind}\n" * len(clips))
                    return encode(clips)

                encoder._encode = counted

        def identities(self):
            return self.actor.identities()

        def embed(self, *arguments):
            return self.actor.embed(*arguments)

    monkeypatch.setattr(encoder_actors, "EncoderActor", CountingActor)
    return lambda kind: log.read_text().split().count(kind)


def by_key(folder):
    return {sample["json"]["key"]: sample for sample in read_samples(folder)}


def test_more_speech_and_other_groupings_cost_only_what_is_new(light_dataset, executor, corpus, encoded, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "audio")
    for number, path in enumerate(["s3/more.flac", "new/0.flac"]):  # 16 files become 18.
        write(root / "speech" / path, voice(1.4, 900 + number))
    changes = [
        f"root={root}",
        "groups.negatives=5",
        "shards.samples=7",
        "splits.fractions={train: 0.4, valid: 0.3, test: 0.3}",
    ]
    recipe = load_recipe(light_dataset.folder.parent / "recipe.yaml", changes)
    dataset, built = build_dataset(recipe, tmp_path / "v2", executor, light_dataset)

    old, new = by_key(light_dataset.folder), by_key(dataset.folder)
    assert len(new) - len(old) == 10
    assert (encoded("semantic"), encoded("speaker")) == (10, 10 * 3 + 2)
    assert built.tally.computed == {"semantic": 10, "speaker": 32}
    assert built.tally.copied == {"semantic": 80, "speaker": 80 * 3 + 16}
    assert built.cached_files == 16 + 6 + 3 + 3
    assert set(light_dataset.groups()) < set(dataset.groups())
    for key, sample in old.items():
        for name in ("noisy", "clean", "semantic", "speaker", "positives"):
            np.testing.assert_array_equal(new[key][name], sample[name])


@pytest.mark.slow
def test_a_changed_file_is_scanned_and_embedded_anew(light_dataset, executor, corpus, encoded, tmp_path):
    root = shutil.copytree(corpus, tmp_path / "audio")
    write(root / "speech/s0/0.flac", voice(1.1, 901))
    changes = [f"root={root}", "embeddings.speaker=null"]
    recipe = load_recipe(light_dataset.folder.parent / "recipe.yaml", changes)
    old = Dataset(shutil.copytree(light_dataset.folder, tmp_path / "v1"))
    data = (shard := old.folder / "valid/valid-000000.tar").read_bytes()
    shard.write_bytes(data[:90_000] + bytes([data[90_000] ^ 1]) + data[90_001:])
    with pytest.raises(UserError, match=r"valid-000000\.tar is damaged"):
        build_dataset(recipe, tmp_path / "v2", executor, old)
    shard.write_bytes(data)
    before = encoded("semantic")
    _, built = build_dataset(recipe, tmp_path / "v3", executor, old)
    assert encoded("semantic") - before == 5 and built.cached_files == 27


@pytest.mark.slow
def test_a_format_1_dataset_opens_and_is_reused(released_dataset, executor, corpus, encoded, tmp_path):
    settings = {"embeddings": LIGHT_ENCODERS}
    recipe = recipe_for(tmp_path, corpus, splits={"voices": None}, **settings)  # That release tied no voices.
    old = Dataset(released_dataset(1, **settings))
    stored = file_bytes(old.folder)
    assert old.description.format_version == 1
    assert audit_datasets([old], map_here).is_sound
    keys = [key for split in old.splits for batch in ShardLoader(old.folder, split) for key in batch.keys]
    assert sorted(keys) == sorted(by_key(old.folder)) and len(keys) == 16
    assert build_dataset(recipe, old.folder, executor)[1] is None and file_bytes(old.folder) == stored
    dataset, _ = build_dataset(recipe, tmp_path / "v2", executor, old)
    assert dataset.groups() == old.groups()
    # Mixing has changed since that release. Its embeddings are on offer, but only for the audio that they are of.
    before, after = by_key(old.folder), by_key(dataset.folder)
    assert encoded("semantic") == sum(not np.array_equal(after[key]["noisy"], before[key]["noisy"]) for key in keys)
    earlier = EarlierDataset(old, description_of(dataset)["encoders"])
    for key, sample in before.items():
        input_hash = audio_hash((32768 * sample["noisy"]).astype(np.int16), RATE)
        for kind in LIGHT_ENCODERS:
            np.testing.assert_array_equal(
                earlier.sample(key).embeddings()[EmbeddingKey(kind, input_hash)], sample[kind]
            )
