"""Each way to read a dataset gives every sample once, as plain webdataset finds it, and none that is damaged."""

import hashlib
import io
import json
import pickle
import sys
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
import webdataset
from lhotse.dataset import DynamicBucketingSampler, SimpleCutSampler
from torch.utils.data import DataLoader

from noisemill.common.errors import UserError
from noisemill.pipeline.audit.shard_inspection import Expectation, _check_embeddings, _Fault
from noisemill.pipeline.building.inputs import stored_recipe_fingerprint
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.records.description import FORMAT_VERSION, encode_json, with_checksum
from noisemill.pipeline.dataset.storage.shards import Sample, encode_flac, shard_path, write_shard
from noisemill.pipeline.encoders.storage import as_floats, as_quantised
from noisemill.recipes.schema import Recipe
from noisemill.training import ShardLoader

RATE, KEYS = 16000, [f"{number:016x}" for number in range(21)]
SOURCES = [{"name": role, "role": role, "corpus": "folder", "path": role} for role in ("speech", "noise")]
RECIPE = Recipe.model_validate({"sample_rate": RATE, "sources": SOURCES})
ENCODERS = {
    "content": {"width": 6, "frames_per_second": 50, "storage": "uint8"},
    "accent": {"width": 4, "frames_per_second": None, "storage": "float32"},
}


def made_up(key):
    rng = np.random.default_rng(int(key, 16))
    length = int(rng.integers(RATE // 4, RATE))
    metadata = {"key": key, "split": "train", "sample_rate": RATE, "num_samples": length, "text": f"says {key}"}
    audio = {side: encode_flac(rng.integers(-999, 999, length, np.int16), RATE) for side in ("noisy", "clean")}
    content = as_quantised(rng.random((length * 50 // RATE, 6)).astype(np.float16))
    embeddings = {"content": content, "accent": rng.random(4, np.float32)}
    return Sample({**metadata, "speaker": "a:b", "speech": {}, "noises": [], "rir": None}, audio, embeddings)


def audio_of(key, side):
    return soundfile.read(io.BytesIO(made_up(key).audio[side]), dtype="float32")[0]


@pytest.fixture
def folder(tmp_path):
    shards = [write_shard(tmp_path, shard_path("train", n), map(made_up, KEYS[8 * n :][:8])) for n in range(3)]
    pq.write_table(pa.Table.from_pylist([row for _, rows in shards for row in rows]), tmp_path / "index.parquet")
    identity = {"encoder": "unimported:Encoder", "model": "", "fingerprint": ""}
    description = {
        "format_version": FORMAT_VERSION,
        "recipe": RECIPE.model_dump(mode="json"),
        "encoders": {name: identity | keys for name, keys in ENCODERS.items()},
        "splits": {"train": {"samples": 21, "seconds": 1, "groups": {}, "is_test_set": False, "has_references": True}},
        "shards": [entry for entry, _ in shards],
        "checksums": {"index.parquet": hashlib.sha256((tmp_path / "index.parquet").read_bytes()).hexdigest()},
        **{key: {} for key in ("fingerprints", "libraries", "sources", "hours", "skipped")},
        **{"joins": [], "trimmed_seconds": 0, "replaced_noise_crops": 0},
    }
    (tmp_path / "dataset.json").write_bytes(encode_json(with_checksum(description)))
    return tmp_path


def test_a_sample_is_one_ranged_read(folder, monkeypatch):
    memory, url, reads = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}", []
    memory.put(str(folder), url, recursive=True)
    (dataset := Dataset(url)).sample(KEYS[0])
    cat_file = type(memory).cat_file
    monkeypatch.setattr(type(memory), "cat_file", lambda *a, **k: reads.append(data := cat_file(*a, **k)) or data)
    sample = dataset.sample(key := KEYS[9])
    assert list(map(len, reads)) == [dataset.index()["byte_length"][9].as_py()]
    assert sample.keys() == {"noisy", "clean", "json", "content", "accent"} and sample["accent"].flags.writeable
    np.testing.assert_array_equal(sample["clean"], audio_of(key, "clean"))
    np.testing.assert_array_equal(sample["content"], as_floats(made_up(key).embeddings["content"]))
    with pytest.raises(UserError, match="has no sample 'x'"):
        dataset.sample("x")
    with pytest.raises(UserError, match="has no field semantic"):
        dataset.sample(key, ["semantic"])


def test_further_embeddings_are_on_the_batch(folder):
    [batch] = ShardLoader(folder, "train", fields=["content", "accent"])
    for row, key in enumerate(batch.keys):
        stored, frames = made_up(key).embeddings, batch.content_lengths[row]
        np.testing.assert_array_equal(batch.content[row, :frames], as_floats(stored["content"]))
        np.testing.assert_array_equal(batch.accent[row], stored["accent"])
        assert not batch.content[row, frames:].any()
    moved = pickle.loads(pickle.dumps(batch)).first(2).to("meta")
    assert moved.content.is_meta and moved.content_lengths.is_meta and moved.accent.shape == (2, 4)
    assert not hasattr(batch, "accent_lengths")


def test_the_audit_checks_further_embeddings(folder):
    dataset, sample = Dataset(folder), made_up(KEYS[0])
    codes, ranges = sample.embeddings["content"]
    arrays = {"content": codes, "content_range": ranges, "accent": sample.embeddings["accent"]}
    shard, encoders = dataset.description.shards[0], dataset.description.encoders
    expected = Expectation(folder, shard, dataset.fields("train"), RATE, "", encoders, {}, None)
    _check_embeddings(arrays, sample.metadata, expected)
    for name, wrong in (("content", codes[:-5]), ("accent", np.full(4, np.nan, np.float32))):
        with pytest.raises(_Fault, match=name):
            _check_embeddings(arrays | {name: wrong}, sample.metadata, expected)


class Pairs(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return [(cut.id, cut.supervisions[0].text, cut.load_audio()[0], cut.load_clean()[0]) for cut in cuts]


@pytest.mark.parametrize(("sampler", "workers"), [(SimpleCutSampler, 0), (DynamicBucketingSampler, 2)])
def test_lhotses_samplers_give_every_cut_once(folder, sampler, workers):
    cuts = Dataset(folder).cuts("train")
    assert cuts.is_lazy and len(cuts) == len(KEYS)
    options = {"num_buckets": 2} if workers else {}
    sampled = sampler(cuts, max_duration=3, shuffle=True, **options)
    found = [pair for batch in DataLoader(Pairs(), None, sampler=sampled, num_workers=workers) for pair in batch]
    assert sorted(key for key, *_ in found) == KEYS
    for key, text, noisy, clean in found:
        assert text == f"says {key}"
        np.testing.assert_array_equal([noisy, clean], [audio_of(key, "noisy"), audio_of(key, "clean")])


def test_a_part_of_a_cut_keeps_its_target_aligned(folder):
    whole = pickle.loads(pickle.dumps(Dataset(folder).cuts("train")))[3]
    parts = [cut.truncate(offset=0.1, duration=0.1) for cut in (whole, whole.move_to_memory())]
    for part in parts:
        for audio, side in ((part.load_audio(), "noisy"), (part.load_clean(), "clean")):
            np.testing.assert_array_equal(audio[0], audio_of(KEYS[3], side)[1600:3200])
    with pytest.raises(UserError, match="before truncating"):
        parts[0].move_to_memory()


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (4, 0), (2, 2)])
def test_ranks_and_workers_share_out_a_webdataset(folder, monkeypatch, ranks, workers):
    shards = sorted(map(str, folder.glob("train/*.tar")))
    plain = {sample["__key__"]: sample for sample in webdataset.WebDataset(shards, shardshuffle=False)}
    pipeline, shares = pickle.loads(pickle.dumps(Dataset(folder).webdataset("train").shuffle(5))), []
    for rank in range(ranks):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        shares.append(list(DataLoader(pipeline, None, num_workers=workers)))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    for sample in (sample for share in shares for sample in share):
        stored = plain.pop(sample["__key__"])
        assert sample["json"] == json.loads(stored["json"])
        np.testing.assert_array_equal(sample["noisy"], soundfile.read(io.BytesIO(stored["noisy.flac"]))[0])
    assert not plain


@pytest.mark.parametrize("fault", ["cut between samples", "flipped"])
def test_no_reader_gives_a_damaged_sample_or_a_short_shard(folder, fault):
    dataset = Dataset(folder)
    cuts, pipeline, start = (
        dataset.cuts("train"),
        dataset.webdataset("train"),
        dataset.index()["byte_offset"][7].as_py(),
    )
    data = bytearray((shard := folder / shard_path("train", 0)).read_bytes())
    data[start + 999] ^= 1
    shard.write_bytes(data if fault == "flipped" else data[:start])
    for read in (lambda: dataset.sample(KEYS[7]), lambda: list(pipeline), cuts[7].load_audio):
        with pytest.raises(UserError, match=f"is damaged at sample {KEYS[7]}"):
            read()


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3])
def test_released_formats(released_dataset, version):
    dataset = Dataset(released_dataset(version))
    pairs = list(zip(dataset.cuts("train"), dataset.webdataset("train"), strict=True))
    assert len(pairs) == dataset.description.splits["train"].samples
    for cut, sample in pairs:
        assert cut.supervisions[0].text == sample["json"]["text"]
        np.testing.assert_array_equal(cut.load_audio()[0], dataset.sample(sample["__key__"])["noisy"])


@pytest.mark.parametrize(
    "change",
    [
        lambda recipe: recipe["sources"][0].update(corpus="planted:Class"),
        lambda recipe: recipe["mix"].update(distortions={"planted:Class": {"probability": 1}}),
        lambda recipe: recipe["embeddings"].update(content={"encoder": "planted:Class"}),
    ],
)
def test_a_stored_recipe_imports_nothing(folder, monkeypatch, change):
    assert stored_recipe_fingerprint(Dataset(folder), RECIPE)
    (folder / "planted.py").write_text("")
    monkeypatch.syspath_prepend(folder)
    values = json.loads((folder / "dataset.json").read_bytes())
    change(values["recipe"])
    (folder / "dataset.json").write_bytes(encode_json(with_checksum(values)))
    assert stored_recipe_fingerprint(Dataset(folder), RECIPE) is None and "planted" not in sys.modules
