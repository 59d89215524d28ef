"""ShardLoader(remix=True), on a dataset whose sources are gone."""

import pytest
from torch.utils.data import DataLoader

from noisemill.training import ShardLoader


@pytest.fixture(params=[None, 1.2], ids=["whole", "cropped"])
def loader(request, remixable):
    def make(split="train", batch_seconds=6, **options):
        keys = {"remix": True, "crop_seconds": request.param, "mix": {"speed": [0.9, 1.1]}, **options}
        return ShardLoader(remixable.folder, split, batch_seconds, **keys)

    return make


def audio_of(*passes):
    samples = [
        (key, (noisy[:length].numpy().tobytes(), clean[:length].numpy().tobytes()))
        for batches in passes
        for batch in batches
        for key, length, noisy, clean in zip(batch.keys, batch.lengths, batch.noisy, batch.clean, strict=True)
    ]
    assert len(dict(samples)) == len(samples)
    return dict(samples)


def test_two_epochs_have_the_same_keys_and_other_audio(loader, remixable):
    first, second = audio_of(fresh := loader()), audio_of(fresh)
    assert first.keys() == second.keys() == set(remixable.index("train")["key"].to_pylist())
    assert all(first[key][0] != second[key][0] for key in first)


def test_a_batch_holds_floats_at_their_stated_level(loader):
    batch = next(iter(loader()))
    for noisy, length, labels in zip(batch.noisy, batch.lengths, batch.metadata, strict=True):
        assert 10 * (noisy.square().sum() / length).log10().item() == pytest.approx(labels["level_dbfs"], abs=0.02)


def test_ranks_batches_and_a_restart_leave_the_audio_as_it_is(loader):
    first, second = audio_of(whole := loader()), audio_of(whole)
    assert (
        audio_of(*(loader(rank=rank, world_size=3) for rank in range(3))) == audio_of(loader(batch_seconds=20)) == first
    )
    stopped = loader()
    audio_of(stopped)
    before = [batch for _, batch in zip(range(3), stopped, strict=False)]
    ranks = [loader(rank=rank, world_size=2) for rank in range(2)]
    for of_rank in ranks:
        of_rank.load_state_dict(stopped.state_dict())
    assert audio_of(before, *ranks) == second


@pytest.mark.slow
@pytest.mark.parametrize("loader", [1.2], indirect=True)
def test_workers_leave_the_audio_as_it_is(loader):
    expected = audio_of(loader())
    assert audio_of(threaded := loader(num_workers=2)) == expected
    assert audio_of(DataLoader(loader(), batch_size=None, num_workers=2)) == expected
    assert audio_of(threaded).keys() == expected.keys()


@pytest.mark.parametrize("mix", [None, {"snr_db": 0}])
def test_held_out_splits_stay_fixed(loader, mix):
    valid = loader("valid", mix=mix)
    first = audio_of(valid)
    assert audio_of(valid) == first
    assert (audio_of(loader("valid", remix=False, mix=None)) == first) == (mix is None)
