import shutil

import numpy as np
import pytest

from noisemill.recipes.errors import UserError
from noisemill.training import ShardLoader
from support import RATE, read_samples


def keys(loader):
    return [batch.keys for batch in loader]


@pytest.mark.parametrize(("seed", "batch_seconds"), [(0, 0.5), (1, 5), (2, 17), (3, 1000)])
def test_an_epoch_is_every_sample_once_as_stored(light_dataset, seed, batch_seconds):
    stored = {sample["json"]["key"]: sample for sample in read_samples(light_dataset.folder, "train")}
    for batch in ShardLoader(light_dataset.folder, "train", batch_seconds, seed):
        assert len(batch.keys) == 1 or batch.noisy.numel() <= batch_seconds * RATE
        for row, key in enumerate(batch.keys):
            sample, length = stored.pop(key), batch.lengths[row]
            assert batch.metadata[row] == sample["json"] and not batch.noisy[row, length:].any()
            for name, end in (("noisy", length), ("clean", length), ("semantic", batch.semantic_lengths[row])):
                np.testing.assert_array_equal(getattr(batch, name)[row, :end], sample[name])
            for name in ("speaker", "positives", "negatives"):
                np.testing.assert_array_equal(getattr(batch, name)[row], sample[name])
    assert not stored


def test_order_depends_on_seed_and_epoch_and_not_on_workers(light_dataset):
    def loader(**options):
        return ShardLoader(light_dataset.folder, "train", 5, fields=["speaker"], **options)

    first = keys(continuing := loader())
    assert first == keys(loader(num_workers=2))
    assert keys(continuing) != first != keys(loader(seed=1))


def test_resuming_at_any_step(light_dataset):
    def loader(seed=0):
        return ShardLoader(light_dataset.folder, "train", 20, seed, fields=[])

    original = loader()
    steps = [(batch.keys, original.state_dict()) for _ in range(3) for batch in original]
    for step, (_, state) in enumerate(steps[: len(steps) // 2]):
        (resumed := loader()).load_state_dict(state)
        following = keys(resumed) + keys(resumed)
        assert following and following == [own for own, _ in steps[step + 1 :]][: len(following)]
    with pytest.raises(UserError, match="another dataset"):
        loader(seed=1).load_state_dict(state)


@pytest.mark.parametrize("damage", [lambda data: data[:-20480], lambda data: bytes(len(data))])
def test_a_damaged_shard_is_named(light_dataset, tmp_path, damage):
    shard = shutil.copytree(light_dataset.folder, tmp_path / "copy") / "train/train-000001.tar"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(UserError, match=r"^\S+train-000001\.tar is"):
        keys(ShardLoader(tmp_path / "copy", "train", num_workers=1))


def test_what_it_cannot_serve_is_refused(light_dataset, monkeypatch):
    with pytest.raises(UserError, match="no split dev"):
        ShardLoader(light_dataset.folder, "dev")
    with pytest.raises(UserError, match="no field mel"):
        ShardLoader(light_dataset.folder, "train", fields=["mel"])
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="one process"):
        ShardLoader(light_dataset.folder, "train")
