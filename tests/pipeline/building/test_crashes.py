"""Whatever stops or disturbs a build, the dataset ends up as the uninterrupted one."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.building import builder, dataset_writer, nodes
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.executor.embedded_ray import ENVIRONMENT, connected_ray
from noisemill.pipeline.executor.ray_executor import Executor
from noisemill.recipes.loading import load_recipe
from support import COMMAND, assert_same_files, recipe_for, voice, write, write_corpus

MANY_SHARDS = {"mix": {"copies": 30}, "shards": {"samples": 4}}


@pytest.fixture
def uninterrupted(made_once, executor, corpus):
    def fill(folder):
        build_dataset(recipe_for(folder, corpus, **MANY_SHARDS), folder / "dataset", executor)

    return made_once("many-shards", fill) / "dataset"


def finished(out):
    return sorted(out.glob(".noisemill-receipts/*.tar.json"))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def wait_for_a_shard(out, is_running):
    deadline = time.monotonic() + 400
    while not finished(out):
        assert is_running() and time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def building(recipe, out, *options, **environment):
    """The command, once it has finished a shard."""
    command = [COMMAND, "build", recipe, "--out", out, *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | environment
    ) as process:
        family = []
        try:
            wait_for_a_shard(out, lambda: process.poll() is None or pytest.fail(process.stdout.read()))
            family = psutil.Process(process.pid).children(recursive=True)
            yield process
        finally:
            for member in (process, *family):
                with suppress(psutil.NoSuchProcess):
                    member.kill()


@pytest.mark.slow
def test_a_killed_driver_of_one_worker_is_continued_by_two(light_dataset, executor, tmp_path):
    recipe = light_dataset.folder.parent / "recipe.yaml"
    with building(recipe, tmp_path, "--workers", "1") as process:
        process.kill()
    assert not (tmp_path / "dataset.json").exists()
    times = {
        path: path.stat().st_mtime_ns
        for path in tmp_path.glob("*/*.tar")
        if f"{path.name}.json" in {marker.name for marker in finished(tmp_path)}
    }
    _, built = build_dataset(load_recipe(recipe), tmp_path, executor)
    assert built.tally.kept_shards == len(times) > 0 and built.tally.computed["semantic"] < 80
    assert times == {path: path.stat().st_mtime_ns for path in times}
    assert_same_files(tmp_path, light_dataset.folder)


@pytest.mark.slow
def test_killed_workers_and_encoders_are_replaced(light_dataset, plain_executor, tmp_path):
    recipe = load_recipe(light_dataset.folder.parent / "recipe.yaml")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(build_dataset, recipe, tmp_path, plain_executor)
        wait_for_a_shard(tmp_path, lambda: not running.done())
        killed = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if (title := "".join(process.cmdline()[:1])).startswith("ray::") and "Agent" not in title:
                    process.kill()
                    killed.append(title)
        assert any("EncoderActor" in title for title in killed) and len(killed) > 2 and not running.done()
        running.result()
    assert_same_files(tmp_path, light_dataset.folder)


@pytest.mark.slow
def test_a_cluster_that_loses_a_node(light_dataset, tmp_path):
    script = Path(__file__).parents[2] / "loopback_cluster.py"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:  # pytest's own is too long for a socket.
        environment = {**ENVIRONMENT, "RAY_TMPDIR": logs}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
        with subprocess.Popen([sys.executable, script], **pipes) as cluster:
            address = cluster.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            with building(
                light_dataset.folder.parent / "recipe.yaml", tmp_path, "--address", address, **environment
            ) as process:
                print(file=cluster.stdin, flush=True)
                assert cluster.stdout.readline() == "killed\n" and not (tmp_path / "dataset.json").exists()
                output = process.communicate(timeout=400)[0]
                assert process.returncode == 0, output
                assert "Loading encoders on cpu" in output and "2/2" in output
    assert_same_files(tmp_path, light_dataset.folder)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_is_finished_and_leaves_no_process(build, uninterrupted, tmp_path, number):
    with building(uninterrupted.parent / "recipe.yaml", out := tmp_path / "dataset", "--workers", "1") as process:
        family = psutil.Process(process.pid).children(recursive=True)
        for member in (*family, process) if number == signal.SIGTERM else (process,):  # As Slurm does.
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        process.wait(timeout=100)
        assert len(family) > 2 and not [member for member in family if is_alive(member)]
        output = process.stdout.read()
    assert process.returncode == 128 + number and "Traceback" not in output
    assert f"{len(finished(out))} finished shard" in output, output
    assert re.search(r"^[\d-]+ [\d:]+ Writing \w+: 0/\d+", output, re.MULTILINE)
    assert_same_files(build(**MANY_SHARDS).folder, uninterrupted)


@pytest.mark.slow
def test_a_full_disk(build, uninterrupted, executor, corpus, tmp_path, monkeypatch):
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=5m", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        with pytest.raises(UserError, match=r"needs about [\d.]+ MB more, and the disk of .* has [\d.]+ MB free"):
            build(out=disk, **MANY_SHARDS)
        with (
            monkeypatch.context() as patch,
            pytest.raises(UserError, match=r"(?s)is full.* finished shards? \w+ kept"),
        ):
            # As if something else filled it meanwhile.
            patch.setattr("noisemill.common.out_folders.free_bytes", lambda _: None)
            build(out=disk, **MANY_SHARDS)
        kept = len(finished(disk))
        subprocess.run(["mount", "-o", "remount,size=100m", disk], check=True)
        _, built = build_dataset(recipe_for(tmp_path, corpus, **MANY_SHARDS), disk, executor)
        assert built.tally.kept_shards == kept > 3
        assert_same_files(disk, uninterrupted)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_source_that_changes_after_the_scan_costs_only_its_own_shards(build, executor, tmp_path, monkeypatch):
    root, survey = write_corpus(tmp_path / "audio"), builder.survey
    recipe = recipe_for(tmp_path, root, shards={"samples": 2})

    def survey_then_change(*arguments):
        found = survey(*arguments)
        last = found.splitting.splits[-1].segments[0]
        write(Path(last.location), voice(last.duration_s, 902))
        return found

    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=r"(?s)^\S+\.flac no longer reads.*finished shard.*The same command continues"),
    ):
        patch.setattr(builder, "survey", survey_then_change)
        build_dataset(recipe, tmp_path / "out", executor)
    kept = len(finished(tmp_path / "out"))
    assert build_dataset(recipe, tmp_path / "out", executor)[1].tally.kept_shards == kept >= 6
    assert_same_files(tmp_path / "out", build(root, shards={"samples": 2}).folder)


def test_a_kept_shard_that_was_damaged_is_caught_and_written_again(build, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dataset_writer, "write_content_keys", lambda *_: 1 / 0)
        build()
    shard = tmp_path / "dataset/test/test-000000.tar"
    shard.write_bytes(shard.read_bytes()[:-1] + b"!")
    with pytest.raises(UserError, match=r"(?s)fail their audit.*test-000000\.tar"):
        build()
    assert_same_files(build().folder, build(out=tmp_path / "fresh").folder)


def test_a_node_that_sees_other_files_stops_the_build_at_its_start(executor, tmp_path, monkeypatch):
    cluster, root = Executor(executor.progress, is_cluster=True), write_corpus(tmp_path / "audio")
    with pytest.raises(UserError, match=r"On the node 127\.0\.0\.1: .* is not the folder that the driver sees"):
        nodes.check_nodes_share(tmp_path / "elsewhere", cluster)

    def list_then_lose_one(*arguments, list_sources=builder.list_sources):
        listings = list_sources(*arguments)
        (root / "noise/n0/a.wav").unlink()
        return listings

    monkeypatch.setattr(builder, "list_sources", list_then_lose_one)
    monkeypatch.setattr(nodes.os, "access", lambda *_: True)  # The driver alone still sees it.
    monkeypatch.setattr(builder, "scan_sources", lambda *_: pytest.fail("the scan started"))
    with pytest.raises(UserError, match=r"On the node .*a\.wav of the source noise cannot be read"):
        build_dataset(recipe_for(tmp_path, root), tmp_path / "out", cluster)


@pytest.mark.parametrize(
    ("address", "message"), [("ray://127.0.0.1:10001", "ray job submit"), ("local", "expected auto or HOST:PORT")]
)
def test_an_address_that_is_no_clusters(address, message):
    with pytest.raises(UserError, match=message), connected_ray(address):
        pass
