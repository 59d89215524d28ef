import copy
import gc
import json
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import fsspec
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from noisemill.common.errors import UserError
from noisemill.training import ShardLoader


def keys(batches):
    return [batch.keys for batch in batches]


@pytest.fixture
def new_loader(light_dataset):
    return partial(ShardLoader, light_dataset.folder, "train", 20, fields=["noisy", "clean", "json"])


@pytest.fixture
def epochs(new_loader):
    loader = new_loader()
    return [keys(loader) for _ in range(5)]


@pytest.fixture
def job(light_dataset, tmp_path, monkeypatch):
    import framework_job

    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/v1").symlink_to(light_dataset.folder)
    return framework_job


def examples_batches(job, epochs, **ranks):
    loader = ShardLoader("data/v1", "train", 8, crop_seconds=1, **ranks)
    return [job.described(batch) for _ in range(epochs) for batch in loader]


def test_a_pass_starts_an_epoch_unless_a_state_was_just_loaded(new_loader, epochs):
    loader = new_loader()
    iter(loader), next(iter(loader))
    assert keys(islice(loader, 2)) == epochs[0][:2]
    state = loader.state_dict()
    assert keys(islice(loader, 1)) == epochs[1][:1] and keys(loader) == epochs[2]
    loader.load_state_dict(state)
    assert keys(islice(loader, 1)) == epochs[0][2:3] and keys(loader) == epochs[1]
    loader.set_epoch(4)
    assert keys(copy.deepcopy(loader)) == keys(pickle.loads(pickle.dumps(loader))) == keys(loader) == epochs[4]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 3, "persistent_workers": True},
        pytest.param(
            {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_dataloader_gives_a_new_whole_epoch_each_pass(new_loader, epochs, options, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    loader = new_loader()
    batches = DataLoader(loader, batch_size=None, generator=(seeds := torch.Generator()), **options)
    for epoch in range(2):
        seeds.manual_seed(0)  # The workers' seeds do not tell the passes apart.
        assert loader.epoch == epoch and keys(batches) == epochs[epoch]
    taken = list(islice(batches, 2))
    assert keys(taken) == epochs[2][:2]
    if options:
        with pytest.raises(UserError, match="loader_state"):
            loader.state_dict()
    assert keys(batches) == epochs[3] and keys(loader) == epochs[4]
    loader.load_state_dict(taken[-1].loader_state)
    assert keys(batches) == epochs[2][2:] and keys(batches) == epochs[3]
    del loader, batches
    gc.collect()
    assert not list(tmp_path.glob("noisemill-loader-*"))


def test_a_dataloaders_workers_share_out_their_ranks_batches(new_loader):
    for rank in range(2):
        wrapped = DataLoader(new_loader(rank=rank, world_size=2, num_workers=1), batch_size=None, num_workers=2)
        assert keys(wrapped) == keys(new_loader(rank=rank, world_size=2))


def test_a_batch_survives_the_frameworks_moves(new_loader, monkeypatch):
    from accelerate.utils import send_to_device
    from lightning.pytorch.plugins import DoublePrecision
    from lightning.pytorch.utilities import move_data_to_device
    from torch.utils.data._utils.pin_memory import pin_memory

    batch = next(iter(new_loader()))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))  # Pinning needs a GPU.
    for moved in (move_data_to_device(batch, "meta"), send_to_device(batch, "meta"), pin_memory(batch)):
        assert moved.noisy.is_meta and moved.lengths.is_meta and moved.metadata == batch.metadata
    assert torch.utils.data.default_convert(batch) is batch
    assert DoublePrecision().convert_input(batch).noisy.dtype == torch.float64


def test_the_lightning_example_stops_and_continues(job):
    stopped, continued = job.run_example(crash_at=8), job.run_example()
    assert len(stopped.trained) == 8 and stopped.trained + continued.trained == examples_batches(job, 3)
    valid = keys(ShardLoader("data/v1", "valid", 16))
    assert continued.validated == 2 * valid


@pytest.mark.parametrize(
    "counts_steps_in",
    [None, *(pytest.param(hook, marks=pytest.mark.slow) for hook in ("configure_optimizers", "setup"))],
)
@pytest.mark.slow
def test_lightning_continues_from_every_kind_of_checkpoint(job, new_loader, epochs, counts_steps_in):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    exec(job.example("Lightning").partition("\ntrain = ")[0], names := {})
    if counts_steps_in:  # Lightning then starts the loader before it has restored its loops.
        hook = getattr(names["Denoiser"], counts_steps_in)

        def counting(self, **options):
            assert self.trainer.estimated_stepping_batches
            return hook(self, **options)

        setattr(names["Denoiser"], counts_steps_in, counting)

    def fit(checkpoint=None, *callbacks, loader=None, **options):
        recorder, options = job.Recorder(), {"max_epochs": 3, "enable_checkpointing": bool(callbacks), **options}
        trainer = lightning.Trainer(callbacks=[recorder, *callbacks], logger=False, **job.QUIET, **options)
        valid = ShardLoader("data/v1", "valid", fields=["noisy", "clean"])
        trainer.fit(names["Denoiser"](), new_loader() if loader is None else loader, valid, ckpt_path=checkpoint)
        return [[key for key, _ in batch] for batch in recorder.trained]

    steps, expected = len(epochs[0]), [*epochs[0], *epochs[1], *epochs[2]]
    kinds = {
        "step": {"every_n_train_steps": 1},
        "epoch": {"save_on_train_epoch_end": True},
        "validation": {"save_on_train_epoch_end": False},
    }

    def wrapped(kind, workers=1):
        return kind(new_loader(), batch_size=None, num_workers=workers)

    loaders = {"bare": new_loader, "plain": partial(wrapped, DataLoader)}
    for workers in {None: [1], "configure_optimizers": [0, 1], "setup": []}[counts_steps_in]:
        loaders[f"stateful {workers}"] = partial(wrapped, StatefulDataLoader, workers)
    for name, new in loaders.items():
        savers = [
            type(kind, (ModelCheckpoint,), {})(f"{name}/{kind}", "{step}", save_top_k=-1, **when)
            for kind, when in kinds.items()
        ]
        assert fit(None, *savers, loader=new()) == expected
        within = [("step", steps + 1), ("step", steps), ("validation", steps)] * (name != "plain")
        for kind, step in [("epoch", steps), *within]:
            assert fit(f"{name}/{kind}/step={step}.ckpt", loader=new()) == expected[step:], (name, kind, step)
    assert fit(limit_train_batches=1) == [epoch[0] for epoch in epochs[:3]]
    with pytest.raises(UserError, match="would skip samples"):
        fit("bare/step/step=2.ckpt", loader=new_loader(rank=0, world_size=2))
    with pytest.raises(UserError, match="would repeat samples"):
        fit("plain/step/step=2.ckpt", loader=wrapped(DataLoader))


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.slow
def test_lightning_continues_a_run_of_max_steps_without_validation(job, new_loader, epochs, workers):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    exec(job.example("Lightning").partition("\ntrain = ")[0], names := {})
    steps, expected = len(epochs[0]), [*epochs[0], *epochs[1], *epochs[2]]

    def fit(checkpoint=None, *callbacks):
        recorder, options = job.Recorder(), {"max_steps": 3 * steps, "enable_checkpointing": bool(callbacks)}
        loader = StatefulDataLoader(new_loader(), batch_size=None, num_workers=workers) if workers else new_loader()
        trainer = lightning.Trainer(callbacks=[recorder, *callbacks], logger=False, **job.QUIET, **options)
        trainer.fit(names["Denoiser"](), loader, ckpt_path=checkpoint)
        return [[key for key, _ in batch] for batch in recorder.trained]

    at_ends = ModelCheckpoint("ends", "{step}", save_top_k=-1)
    assert fit(None, ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=1), at_ends) == expected
    for step in (steps, 2 * steps):
        assert fit(f"ends/step={step}.ckpt") == expected[step:], step
    for step in (steps, steps + 1):
        assert fit(f"saved/step={step}.ckpt") == expected[step:], step


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}])
def test_a_stateful_dataloader_continues_from_any_of_its_states(new_loader, epochs, options):
    def new():
        return StatefulDataLoader(new_loader(), batch_size=None, **options)

    batches, had, states = new(), [], []
    for _ in range(2):
        for batch in batches:
            had.append(batch.keys), states.append((len(had), copy.deepcopy(batches.state_dict())))
        states.append((len(had), copy.deepcopy(batches.state_dict())))
    assert had == [*epochs[0], *epochs[1]]
    expected = [batch for epoch in epochs for batch in epoch]
    for count, state in (states[0], *states[-4:]):
        (batches := new()).load_state_dict(state)
        rest = keys(batches) + keys(batches)
        assert len(rest) >= len(epochs[0]) and rest == expected[count : count + len(rest)]


def test_a_workers_state_is_refused_on_another_number_of_ranks(new_loader):
    one, two = (
        StatefulDataLoader(new_loader(rank=0, world_size=ranks), batch_size=None, num_workers=1) for ranks in (1, 2)
    )
    next(iter(one))
    two.load_state_dict(one.state_dict())
    with pytest.raises(UserError, match="on 1 process"):
        iter(two)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_of_ranks_at_a_url_continues_exactly(light_dataset, tmp_path):
    """It loads only the keys that the new loader's state has."""
    from torch.distributed import checkpoint

    fsspec.filesystem("memory").put(str(light_dataset.folder), url := f"memory://{tmp_path.name}", recursive=True)
    for rank in range(2):
        whole, stopped, continued = (ShardLoader(url, "train", 10, rank=rank, world_size=2) for _ in range(3))
        had = keys(islice(stopped, 2))
        checkpoint.save({"loader": stopped}, checkpoint_id=tmp_path / str(rank))
        checkpoint.load({"loader": continued}, checkpoint_id=tmp_path / str(rank))
        assert continued.state_dict() == stopped.state_dict() and had + keys(continued) == keys(whole)
    older = {key: whole.state_dict()[key] for key in ("identity", "epoch", "consumed")}
    continued.load_state_dict(older)
    assert continued.state_dict().keys() == stopped.state_dict().keys()
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_a_dataloader_that_accelerate_reads_ahead_gives_no_wrong_state(new_loader, epochs):
    from accelerate.data_loader import prepare_data_loader
    from accelerate.state import PartialState

    loader = new_loader()
    batches = prepare_data_loader(DataLoader(loader, batch_size=None), dispatch_batches=False)
    assert keys(batches) == epochs[0] and loader.state_dict()["epoch"] == 1
    assert next(iter(batches)).keys == epochs[1][0]
    with pytest.raises(UserError, match="read ahead"):
        loader.state_dict()
    assert keys(batches) == epochs[2]
    PartialState._reset_state()


@pytest.mark.slow
def test_lightning_and_accelerate_stop_and_continue_on_two_processes(job, tmp_path):
    subprocess.run([sys.executable, job.__file__], check=True, timeout=650)
    for rank in range(2):
        (stopped, continued), accelerated, refusal, in_worker = json.loads((tmp_path / f"{rank}.json").read_text())
        assert len(stopped) == 4 and stopped + continued == examples_batches(job, 3, rank=rank, world_size=2)
        assert accelerated == in_worker == examples_batches(job, 1, rank=rank, world_size=2)
        assert "Give `prepare` the ShardLoader itself" in refusal


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["trainer", "fabric"])
def test_a_loader_may_be_used_before_lightning_has_started_its_processes(job, tmp_path, framework):
    subprocess.run(
        [sys.executable, Path(job.__file__).with_name("launching_job.py"), framework], check=True, timeout=650
    )
    alone = ShardLoader("data/v1", "train", 8, crop_seconds=1)
    for rank in range(2):
        length, first, trained = json.loads((tmp_path / f"{rank}.json").read_text())
        # Each process has the same length, or a schedule that is made of it would differ between them.
        assert length == len(alone) and first == next(iter(alone)).keys
        assert trained == keys(ShardLoader("data/v1", "train", 8, crop_seconds=1, rank=rank, world_size=2))
