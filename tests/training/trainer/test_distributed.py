import ipaddress
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest
import torch
from rewriting import rewrite_records
from rich.progress import Progress
from safetensors.torch import load_file

from noisemill import training
from noisemill.common.devices import device_of_rank
from noisemill.common.errors import UserError
from noisemill.training import ShardLoader
from noisemill.training.trainer.checkpoint import load_checkpoint
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.loop import train
from support import description_of

# With no momentum and no clipping, Adam's first moment is the last gradient.
COMMON = ["trainer.steps=null", "trainer.betas=[0, 0.9]", "trainer.clip_norm=1e9", "trainer.learning_rate=1e-4"]
COMMON += ["trainer.log_every=1", "trainer.validation_batches=3", "trainer.previews=1"]


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port, "--no-python"]
    # torchrun listens on every interface and looks up its own name, so it gets a network of its own where it can.
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    can_isolate = shutil.which("unshare") and subprocess.run([*isolated, "true"], capture_output=True).returncode == 0
    return [*(isolated if can_isolate else []), sys.executable, "-m", "torch.distributed.run", *options]


def train_here(tiny_run, data, run, *overrides):
    config = load_config(tiny_run / "config.yaml", [*COMMON, *overrides])
    return train(config, data, run, torch.device("cpu"), Progress(disable=True), init_from=tiny_run)


def arguments(tiny_run, *overrides):
    return ["--init-from", tiny_run, *(f"--set={override}" for override in [*COMMON, *overrides])]


def assert_same_run(run, expected):
    """Every step's loss and gradient norm, the validation, and the whole of the last gradient."""
    logs = (
        [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()] for folder in (run, expected)
    )
    for entry, other in zip(*logs, strict=True):
        for name in ("step", "flow", "infonce", "gradient_norm", "valid_loss"):
            assert entry.get(name, 0) == pytest.approx(other.get(name, 0), rel=1e-3)
    gradient, reference = (
        torch.cat([moment.flatten() for name, moment in sorted(load_file(path).items()) if name.endswith(".exp_avg")])
        for path in (run / "state.safetensors", expected / "state.safetensors")
    )
    assert (gradient - reference).norm() < 1e-4 * reference.norm()


def listening_addresses(process):
    addresses = set()
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses |= {link.laddr.ip for link in child.net_connections() if link.status == psutil.CONN_LISTEN}
    return {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses}


@pytest.mark.slow
def test_two_processes_under_torchrun_equal_one(launch, tiny_run, light_dataset, tmp_path):
    data, one, two = light_dataset.folder, tmp_path / "one", tmp_path / "two"
    assert len({shard["samples"] for shard in description_of(light_dataset)["shards"] if shard["split"] == "train"}) > 1
    # A size that makes the batches odd in number, so that one has to be cut for the last step.
    size = next(size for size in range(5, 20) if len(ShardLoader(data, "train", size, fields=[])) % 2)
    options = ["trainer.epochs=1", f"trainer.batch_seconds={size}", "trainer.loader_workers=1"]
    train_here(tiny_run, data, one, *options, "trainer.accumulation=4")
    given = arguments(tiny_run, *options, "trainer.accumulation=2")
    output = launch(tiny_run / "config.yaml", data, two, *given, launcher=torchrun()).ends_with(0)
    assert output.count("Trained") == 1
    assert_same_run(two, one)


@pytest.mark.slow
def test_a_rank_with_an_empty_batch_does_not_hang_the_other(launch, tiny_run, light_dataset, tmp_path):
    # With one sample to a batch and to a validation, an odd split leaves rank 1 nothing at the end of either.
    data, one, two = shutil.copytree(light_dataset.folder, tmp_path / "data"), tmp_path / "one", tmp_path / "two"
    description, index = json.loads((data / "dataset.json").read_bytes()), pq.read_table(data / "index.parquet")
    dropped = 1 - len(light_dataset.index("train")) % 2
    assert description["shards"][0]["split"] == "train"
    description["shards"][0]["samples"] -= dropped
    pq.write_table(index.slice(dropped), data / "index.parquet")
    rewrite_records(data, lambda stored: stored.update(description))
    options = ["trainer.epochs=1", "trainer.batch_samples=1", "trainer.validation_batches=1"]
    train_here(tiny_run, data, one, *options, "trainer.accumulation=2")
    launch(tiny_run / "config.yaml", data, two, *arguments(tiny_run, *options), launcher=torchrun()).ends_with(0)
    assert_same_run(two, one)


@pytest.mark.slow
def test_two_ray_workers_stay_on_loopback_save_on_sigterm_and_equal_one_process(
    launch, tiny_run, light_dataset, tmp_path
):
    data, one, two = light_dataset.folder, tmp_path / "one", tmp_path / "two"
    train_here(tiny_run, data, one, "trainer.epochs=6", "trainer.accumulation=2")
    command = [tiny_run / "config.yaml", data, two, "--workers", 2, *arguments(tiny_run, "trainer.epochs=6")]
    (process := launch(*command)).wait_for_step(1)
    addresses = listening_addresses(process)
    os.killpg(process.pid, signal.SIGTERM)  # As a scheduler signals every process.
    assert "Stopped, and saved" in process.ends_with(143)
    assert addresses and all(address.is_loopback for address in addresses)

    # It continues on Ray, and also as one process.
    alone = shutil.copytree(two, tmp_path / "alone")
    train_here(tiny_run, data, alone, "trainer.epochs=6", "trainer.accumulation=2")
    assert_same_run(alone, one)
    assert "Trained" in launch(*command).ends_with(0)
    assert_same_run(two, one)


@pytest.mark.slow
def test_damage_that_one_rank_meets_stops_both(launch, tiny_run, light_dataset, tmp_path):
    data = shutil.copytree(light_dataset.folder, tmp_path / "data")
    key = [*ShardLoader(data, "train", 6, fields=[], rank=1, world_size=2)][2].keys[0]
    (row,) = (row for row in light_dataset.index("train").to_pylist() if row["key"] == key)
    with (data / row["shard"]).open("r+b") as shard:
        shard.seek(row["byte_offset"] + 2000)
        shard.write(b"damage")
    given = arguments(tiny_run, "trainer.previews=0")
    output = launch(tiny_run / "config.yaml", data, tmp_path / "run", *given, launcher=torchrun()).ends_with(1)
    assert f"noisemill: {data / row['shard']} is damaged at sample {key}" in output
    assert load_checkpoint(tmp_path / "run")[1].step == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cpu", "address": "auto"}, "--address needs --workers"),
        ({"device": "cuda:1", "workers": 2}, "give cpu or cuda"),
        ({"device": "cpu", "workers": 2}, "is no folder"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        training.train("ss-fmse", tmp_path / "nothing", tmp_path / "run", **options)


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert device_of_rank(torch.device("cuda")) == torch.device("cuda:1")
    with pytest.raises(UserError, match="every process on one GPU"):
        device_of_rank(torch.device("cuda:0"))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(UserError, match="need a GPU each"):
        device_of_rank(torch.device("cuda"))
