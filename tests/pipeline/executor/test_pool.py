"""Actors find a place on Ray's GPUs, which here are only counted, or on its CPUs."""

import io
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from rich.console import Console
from rich.progress import Progress

from noisemill.common import memory as devices
from noisemill.common.devices import DeviceRequest
from noisemill.common.errors import UserError
from noisemill.pipeline.executor import ray_executor as executors
from noisemill.pipeline.executor import resources
from noisemill.pipeline.executor.pool import start_pool
from noisemill.pipeline.executor.ray_executor import Executor, get
from noisemill.pipeline.executor.resources import ResourceCount, Waiting

GIGABYTE = {"The net": SimpleNamespace(weight_bytes=2**30)}


def log():
    return Progress(console=Console(file=io.StringIO()))


def test_cpu_actors_follow_the_memory_and_share_the_cpus(executor, monkeypatch):
    class Actor:
        def __init__(self, *given):
            self.given = given

        def describe(self):
            return self.given

    def started(free_bytes, **options):
        monkeypatch.setattr(devices, "free_memory_bytes", lambda: free_bytes)
        pool = start_pool(Executor(log(), False, DeviceRequest("cpu")), Actor, ["a"], GIGABYTE, **options)
        return [get(actor.describe.remote()) for actor in pool.actors]

    assert started(3 * 10**9) == [("a", "cpu", 2)]
    assert started(99 * 10**9, threads=3) == [("a", "cpu", 3)] * 2
    with pytest.raises(UserError, match=r"The net will not fit: 2\.1 GB are needed, and cpu has 2\.0"):
        started(2 * 10**9, prepare=lambda: pytest.fail("weights were fetched that do not fit"))


@pytest.mark.parametrize(
    ("asked", "total", "free", "limit", "wanted"),
    [
        ((), 8, 3, 0, 3),  # Other jobs keep theirs.
        ((), 8, 0, 0, 1),
        ((), 0, 0, 64, 1),  # An autoscaler's GPU group at zero.
        ((), 0, 0, 0, 0),
        ((None, 4), 0, 0, 0, 4),
        (("cpu",), 8, 8, 0, 0),
    ],
)
def test_how_many_of_a_clusters_gpus_a_job_wants(monkeypatch, asked, total, free, limit, wanted):
    monkeypatch.setattr(executors, "count_resources", lambda _: ResourceCount(total, free))
    monkeypatch.setattr(executors, "autoscaler_limit", lambda _: limit)
    cluster = Executor(progress := log(), True, DeviceRequest.parse(*asked))
    assert (cluster.gpus, cluster.device) == (wanted, "cuda" if wanted else "cpu")
    assert ("has no GPU" in progress.console.file.getvalue()) == (not wanted and not asked)


def test_a_wait_is_explained_and_ends_unless_other_jobs_hold_what_it_needs(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(resources, "time", clock)
    monkeypatch.setattr(resources, "count_resources", lambda _: ResourceCount(2, 0))
    held, lacking = Waiting(progress := log(), "GPU", 2), Waiting(log(), "GPU", 3)
    held.go_on(1)
    held.go_on(1)
    assert progress.console.file.getvalue() == "Waiting for 1 of 2 GPUs: Ray has 2, of which 0 are free.\n"
    clock.monotonic = lambda: resources.PATIENCE_SECONDS + 1
    held.go_on(1)
    with pytest.raises(UserError, match="Gave up waiting for 1 of 3 GPU"):
        lacking.go_on(2)


@pytest.mark.slow
def test_gpu_actors_take_what_is_free():
    program = """
        import os, pytest, ray
        from rich.progress import Progress
        from noisemill.pipeline.executor import pool, ray_executor
        from noisemill.pipeline.executor.embedded_ray import embedded_ray
        from noisemill.common.errors import UserError

        class Actor:
            def __init__(self, device, threads): ...
            def gpu(self): return os.environ["CUDA_VISIBLE_DEVICES"]

        with embedded_ray(1, gpus=2):
            other_job = ray.remote(num_gpus=1, num_cpus=0)(Actor).remote("cuda", 1)
            taken = ray.get(other_job.gpu.remote())
            cluster = ray_executor.Executor(Progress(disable=True), is_cluster=True)
            cluster.gpus, ray_executor.STRAGGLER_SECONDS = 2, 0  # As if both had been free a moment ago.
            with pytest.raises(UserError, match="On the node .*, Ray found a GPU, but torch"):
                pool.start_pool(cluster, Actor, [], {})
            pool.check_gpu_from_ray = lambda _: None
            (actor,) = pool.start_pool(cluster, Actor, [], {}).actors
            assert {taken, ray.get(actor.gpu.remote())} == {"98", "99"}
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "98,99"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "Waiting for" in result.stderr and "Going on with 1 of 2 GPUs" in result.stderr
