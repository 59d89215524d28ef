import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import zlib
from itertools import islice, pairwise

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from rewriting import rewrite_records

from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.storage import members
from noisemill.pipeline.dataset.storage.sample_store import SampleStore
from noisemill.training import ShardLoader
from noisemill.training.loader.epochs import plan_epoch
from support import RATE, read_samples


def keys(loader):
    return [batch.keys for batch in loader]


def all_keys(dataset):
    return sorted(dataset.index("train", ["key"])["key"].to_pylist())


def job(dataset, world_size, state=None, workers=0, **options):
    """One loader for each rank."""
    options = {"fields": [], "num_workers": workers, "world_size": world_size, **options}
    loaders = [ShardLoader(dataset.folder, "train", rank=rank, **options) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps(loaders):
    """(each rank's keys, the state) for the rest of the epoch. The ranks must agree on the steps and the states."""
    for batches in zip(*loaders, strict=True):
        state, *others = (loader.state_dict() for loader in loaders)
        assert all(other == state for other in others)
        yield [batch.keys for batch in batches], state


def flat(taken):
    return [key for batches, _ in taken for batch in batches for key in batch]


@pytest.fixture(scope="module")
def one_shard(executor, corpus, tmp_path_factory):
    from noisemill.pipeline.building.builder import build_dataset
    from support import recipe_for

    folder = tmp_path_factory.mktemp("one-shard")
    dataset = build_dataset(recipe_for(folder, corpus), folder / "dataset", executor)[0]
    assert len(list(dataset.folder.glob("train/*.tar"))) == 1
    return dataset


@pytest.mark.parametrize(("seed", "batch_seconds"), [(0, 0.5), (1, 5), (2, 17), (3, 1000)])
def test_an_epoch_is_every_sample_once_as_stored(light_dataset, seed, batch_seconds):
    stored = {sample["json"]["key"]: sample for sample in read_samples(light_dataset.folder, "train")}
    for batch in ShardLoader(light_dataset.folder, "train", batch_seconds, seed):
        assert len(batch.keys) == 1 or batch.noisy.numel() <= batch_seconds * RATE
        for row, key in enumerate(batch.keys):
            sample, length = stored.pop(key), batch.lengths[row]
            assert batch.metadata[row] == sample["json"]
            for name, end in (("noisy", length), ("clean", length), ("semantic", batch.semantic_lengths[row])):
                np.testing.assert_array_equal(getattr(batch, name)[row, :end], sample[name])
                assert not getattr(batch, name)[row, end:].any()
            for name in ("speaker", "positives", "negatives"):
                np.testing.assert_array_equal(getattr(batch, name)[row], sample[name])
    assert not stored


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_deals_evenly_from_any_step(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(10, 120, int(np.exp(rng.uniform(0, 6))))
    capacity, most = np.exp(rng.uniform(4, 8)), rng.choice([None, 1, 3, 32])
    plan = plan_epoch(lengths, capacity, most, rng)
    assert sorted(plan.rows) == list(range(len(lengths)))
    for world_size in range(1, 6):
        bounds = plan.bounds_for_ranks(0, world_size)
        batches = [lengths[plan.rows[start:end]] for start, end in pairwise(bounds)]
        assert (bounds[0], bounds[-1], len(batches) % world_size) == (0, len(lengths), 0)
        assert len(batches) - (len(plan.bounds) - 1) < world_size
        assert sum(not len(batch) for batch in batches) == max(len(batches) - len(lengths), 0)
        assert all(len(batch) <= 1 or len(batch) <= min(capacity // batch.max(), most or np.inf) for batch in batches)
        for first in range(0, len(batches), world_size):
            np.testing.assert_array_equal(plan.bounds_for_ranks(bounds[first], world_size), bounds[first:])


def test_batches_are_full_shuffled_and_barely_padded():
    lengths = np.random.default_rng(0).integers(RATE, 12 * RATE, 5000)
    for capacity in (32.768 * RATE, 120 * RATE):
        plan = plan_epoch(lengths, capacity, None, np.random.default_rng(1))
        batches = np.split(lengths[plan.rows], plan.bounds[1:-1])
        padded = np.array([len(batch) * batch.max() for batch in batches])
        assert lengths.sum() > 0.95 * padded.sum() and padded.mean() > 0.85 * capacity
        longest = [batch.max() for batch in batches]
        assert abs(np.corrcoef(longest[1:], longest[:-1])[0, 1]) < 0.2


@pytest.mark.parametrize("workers", range(3))
@pytest.mark.parametrize("world_size", range(1, 6))
def test_ranks_share_an_epoch_exactly_whatever_the_workers(light_dataset, one_shard, world_size, workers):
    for dataset in (light_dataset, one_shard):
        options = {"batch_seconds": 4 + world_size, "seed": workers}
        loaders = job(dataset, world_size, workers=workers, **options)
        (length,) = set(map(len, loaders))
        taken = list(steps(loaders))
        assert sorted(flat(taken)) == all_keys(dataset) and len(taken) == length
        # Equal states also show that prefetched batches are not counted.
        assert taken == list(steps(job(dataset, world_size, **options)))
        middle = len(taken) // 2 - 1
        if middle >= 0:
            assert list(steps(job(dataset, world_size, taken[middle][1], workers, **options))) == taken[middle + 1 :]


@pytest.mark.parametrize("batch_seconds", [1, 11])
@pytest.mark.parametrize("world_size", range(1, 6))
def test_resuming_at_any_step_with_any_world_size(light_dataset, one_shard, world_size, batch_seconds):
    dataset = one_shard if batch_seconds == 1 else light_dataset
    loaders = job(dataset, world_size, batch_seconds=batch_seconds)
    epoch, next_epoch = list(steps(loaders)), list(steps(loaders))
    assert flat(epoch) != flat(next_epoch)
    for new_size in range(1, 6):
        resumed = job(dataset, new_size, batch_seconds=batch_seconds)
        for step, (_, state) in enumerate(epoch, start=1):
            for loader in resumed:
                loader.load_state_dict(state)
            expected, promised = epoch[step:] or next_epoch, resumed[0].batches_left()
            rest = list(steps(resumed))
            assert flat(rest) == flat(expected) and len(rest) == promised
            assert new_size != world_size or rest == expected


def test_the_seed_sets_the_order_and_the_global_generator_is_left_alone(light_dataset):
    before = torch.get_rng_state()
    first, again, other = (keys(job(light_dataset, 1, batch_seconds=5, seed=seed)[0]) for seed in (0, 0, 1))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_workers_neither_fork_nor_leak_files(light_dataset, monkeypatch):
    monkeypatch.delattr("os.fork")
    loader, before = ShardLoader(light_dataset.folder, "train", 5, num_workers=2), psutil.Process().num_fds()
    assert sum(map(len, keys(loader))) == len(all_keys(light_dataset))
    assert psutil.Process().num_fds() < before + 10


def test_batch_samples_caps_a_batch(light_dataset):
    assert max(map(len, keys(job(light_dataset, 1, batch_samples=4)[0]))) == 4


def test_a_rank_with_no_sample_left_gets_an_empty_batch(light_dataset):
    samples = len(all_keys(light_dataset))
    (batch,) = ShardLoader(light_dataset.folder, "train", rank=samples, world_size=samples + 1)
    assert batch.keys == batch.metadata == [] and len(batch.noisy) == len(batch.lengths) == 0
    assert batch.speaker.shape == (0, light_dataset.description.encoders["speaker"].width)


def test_the_head_is_the_same_samples_for_any_world_size(light_dataset):
    expected = sorted(key for batch in islice(job(light_dataset, 1, batch_seconds=5)[0], 4) for key in batch.keys)
    for world_size in range(1, 6):
        shares = [keys(loader.head(4)) for loader in job(light_dataset, world_size, batch_seconds=5)]
        assert sorted(key for share in shares for batch in share for key in batch) == expected
        assert len(set(map(len, shares))) == 1


def test_a_resume_reads_nothing_from_before_and_decodes_only_what_is_asked(light_dataset, monkeypatch):
    taken = list(steps(job(light_dataset, 1, batch_seconds=5)))
    fetched, fetch = [], SampleStore.fetch
    monkeypatch.setattr(SampleStore, "fetch", lambda store, rows: fetched.extend(rows) or fetch(store, rows))
    monkeypatch.setattr(members, "soundfile", None)
    batches = list(*job(light_dataset, 1, taken[9][1], batch_seconds=5, fields=["speaker"]))
    assert len(fetched) == len(flat(taken[10:]))
    assert all(batch.noisy is None and batch.speaker is not None for batch in batches)


def test_a_state_without_within_counts_whole_batches(light_dataset):
    taken = list(steps(job(light_dataset, 1, batch_seconds=5)))
    state = {"identity": taken[0][1]["identity"], "epoch": 0, "consumed": 3}
    assert flat(steps(job(light_dataset, 1, state, batch_seconds=5))) == flat(taken[3:])


def test_another_loaders_state_is_refused(light_dataset, one_shard):
    (loader,) = job(light_dataset, 1, batch_seconds=5)
    state = loader.state_dict()
    for dataset, change in [(one_shard, {}), *((light_dataset, {name: 2}) for name in ("seed", "batch_samples"))]:
        with pytest.raises(UserError, match="another dataset"):
            job(dataset, 1, state, batch_seconds=5, **change)
    with pytest.raises(UserError, match="outside epoch 0"):
        loader.load_state_dict({**state, "consumed": 999})
    next(overtaken := iter(loader))
    loader.load_state_dict(state)
    with pytest.raises(UserError, match="moved during this pass"):
        next(overtaken)


def test_ranks_are_detected_even_if_they_are_set_later(light_dataset, monkeypatch):
    loader = ShardLoader(light_dataset.folder, "train", 5, num_workers=1, fields=[])
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(UserError, match="RANK is ''"):
        keys(loader)
    monkeypatch.setenv("RANK", "2")
    assert keys(loader) == keys(job(light_dataset, 3, batch_seconds=5)[2])


def flip_a_bit(data):
    return data[: (at := len(data) // 2)] + bytes([data[at] ^ 1]) + data[at + 1 :]


def as_format_1(folder):
    pq.write_table(pq.read_table(folder / "index.parquet").drop_columns("crc32"), folder / "index.parquet")
    rewrite_records(folder, lambda description: description.update(format_version=1))


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("damage", [lambda data: data[:-20480], lambda data: bytes(len(data)), flip_a_bit])
def test_a_damaged_shard_is_named(light_dataset, tmp_path, damage, format_version):
    copy = shutil.copytree(light_dataset.folder, tmp_path / "copy")
    if format_version == 1:
        as_format_1(copy)
    assert keys(ShardLoader(copy, "train", 9, fields=[])) == keys(job(light_dataset, 1, batch_seconds=9)[0])
    shard = copy / "train/train-000001.tar"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(UserError, match=r"^\S+train-000001\.tar is"):
        keys(ShardLoader(copy, "train", num_workers=1))


def test_a_cut_shard_is_refused_without_waking_arrows_threads(light_dataset, tmp_path, monkeypatch):
    """One that still holds a Python object when the command exits aborts it, with status 134 in place of 2."""
    copy, options, parquet_file = shutil.copytree(light_dataset.folder, tmp_path / "copy"), [], pq.ParquetFile
    (shard := copy / "train/train-000000.tar").write_bytes(shard.read_bytes()[:-20480])
    monkeypatch.setattr(pq, "read_table", None)  # It scans in threads, whatever use_threads says.
    monkeypatch.setattr(
        pq, "ParquetFile", lambda file, **keywords: options.append(keywords) or parquet_file(file, **keywords)
    )
    with pytest.raises(UserError, match=shard.name):
        ShardLoader(copy, "train")
    assert options and all(keywords.get("pre_buffer") is False for keywords in options)


def test_a_pickle_with_a_right_checksum_is_never_run(light_dataset, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    copy = shutil.copytree(light_dataset.folder, tmp_path / "copy")
    index = pq.read_table(copy / "index.parquet")
    rows = index.to_pylist()
    row = next(row for row in rows if row["split"] == "train")
    with tarfile.open(copy / row["shard"]) as archive:
        start = archive.getmember(f"{row['key']}.speaker.npy").offset_data
    np.save(trap := io.BytesIO(), np.array([Trap()]))
    data = bytearray((copy / row["shard"]).read_bytes())
    data[start : start + trap.tell()] = trap.getvalue()
    (copy / row["shard"]).write_bytes(data)
    row["crc32"] = zlib.crc32(data[row["byte_offset"] :][: row["byte_length"]])
    pq.write_table(index.from_pylist(rows, index.schema), copy / "index.parquet")
    rewrite_records(copy)
    with pytest.raises(UserError, match="not a plain array of floats"):
        keys(ShardLoader(copy, "train", fields=["speaker"]))
    assert not (tmp_path / "ran").exists()


def test_a_split_without_references_has_no_clean(light_dataset, tmp_path):
    copy = shutil.copytree(light_dataset.folder, tmp_path / "copy")
    rewrite_records(copy, lambda description: description["splits"]["test"].update(has_references=False))
    assert all(batch.clean is None and batch.noisy is not None for batch in ShardLoader(copy, "test"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, "no split dev"),
        ({"fields": ["mel"]}, "no field mel"),
        ({"batch_seconds": 0}, "batch_seconds (0)"),
        ({"num_workers": -1}, "num_workers (-1)"),
        ({"rank": 1}, "Give both"),
        ({"rank": 2, "world_size": 2}, "0 <= rank < world_size"),
    ],
)
def test_what_it_cannot_serve_is_refused(light_dataset, options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        ShardLoader(light_dataset.folder, **{"split": "train", **options})


def test_it_needs_no_heavy_library_and_lets_python_exit_in_mid_pass(light_dataset):
    script = f"""
import sys
from noisemill.training import ShardLoader
next(unfinished := iter(ShardLoader({str(light_dataset.folder)!r}, "train", 2, num_workers=2)))
assert not {{"ray", "funasr", "transformers", "lhotse"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
