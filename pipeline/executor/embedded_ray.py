"""Starts a private Ray that listens on loopback only and contacts nothing, or joins a cluster that is running."""

import logging
import os
import signal
import socket
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...common.errors import UserError
from ...common.limits import check_platform, default_workers, free_memory_bytes
from ...common.patching import environment, replaced
from .ray_reports import short_reports

ENVIRONMENT = {
    # Without this Ray swaps 127.0.0.1 for the machine's routable address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Workers read what the driver has already downloaded, and so all have the same revision.
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
CONNECT_SECONDS = 10
EXIT_SECONDS = 5
# A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray adds up to 68 to its temporary folder.
MOST_TMPDIR_BYTES = 35
SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def embedded_ray(workers: int | None, gpus: int | None = None, gpu_index: int | None = None) -> Iterator[None]:
    """`workers` is the number of CPUs to use, and `gpus` that of GPUs. None takes all that the job has."""
    check_platform()
    with _short_temp_dir() as temp_dir:
        _start_private_ray(workers, gpus, gpu_index, temp_dir)
        with short_reports():
            try:
                yield
            finally:
                _end_private_ray()


@contextmanager
def _short_temp_dir() -> Iterator[str | None]:
    """None if Ray's own will do. Otherwise a short link to it, so that logs and spilled objects stay in TMPDIR."""
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", "")
    if len(os.fsencode(folder)) <= MOST_TMPDIR_BYTES:
        yield None
        return
    if not (short := next((path for path in SHORT_FOLDERS if os.access(path, os.W_OK)), None)):
        raise UserError(
            f"{folder} is too long a path for Ray's sockets, and none of {', '.join(SHORT_FOLDERS)} can be written. "
            f"Set RAY_TMPDIR to a folder whose path has at most {MOST_TMPDIR_BYTES} bytes."
        )
    os.makedirs(target := os.path.abspath(os.path.join(folder, "ray")), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="noisemill-", dir=short) as private:
        os.symlink(target, link := os.path.join(private, "ray"))
        yield link


def _start_private_ray(workers: int | None, gpus: int | None, gpu_index: int | None, temp_dir: str | None) -> None:
    with environment(ENVIRONMENT):
        from ray._private import ray_constants, utils

        if gpu_index is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu_index] if visible else str(gpu_index)
        with (
            replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),  # In case Ray was imported before.
            replaced(utils, "estimate_available_memory", free_memory_bytes),  # It sizes the object store.
            _children_deaf_to_sigterm(),
        ):
            _init(
                address="local",  # Never the cluster that RAY_ADDRESS or an earlier `ray start` names.
                num_cpus=workers or default_workers(),
                num_gpus=gpus,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=temp_dir,
            )


@contextmanager
def connected_ray(address: str) -> Iterator[None]:
    """Joins the cluster at HOST:PORT, or with `auto` the one that this machine belongs to. It starts none.

    Ray finds this node's address from the route to a public one. For a cluster on loopback, set ENVIRONMENT first.
    """
    import ray

    if address != "auto":
        host, _, port = address.rpartition(":")
        if "/" in address or not host or not port.isdecimal() or int(port) > 65535:
            raise UserError(
                f"--address {address}: expected auto or HOST:PORT, as `ray start` prints it. Run this on a node of "
                "the cluster, or from elsewhere through `ray job submit`."
            )
        try:  # Ray itself would retry for minutes.
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        except OSError as error:
            raise UserError(f"--address {address}: no Ray cluster answers there ({error}).") from None
    try:
        _init(address=address)
    except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"--address {address}: {' '.join(str(error).split())}") from None
    with short_reports():
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def no_metadata_probes() -> Iterator[None]:
    """`replaced` raises if a name is gone, so another Ray version fails here rather than start unguarded."""
    from ray._private import node
    from ray._private.accelerators import TPUAcceleratorManager

    with (
        # The API server asks the cloud metadata addresses who it runs on, even with usage statistics off.
        replaced(node.Node, "start_api_server", lambda *_, **__: None),
        # So does the detection of a TPU's kind, on a machine that has one.
        replaced(TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 0),
    ):
        yield


def _handles_sigterm() -> bool:
    return callable(signal.getsignal(signal.SIGTERM))


@contextmanager
def _keeping_our_sigterm_handler() -> Iterator[None]:
    """Ray's would end the program at once, and with another status."""
    from ray._private import utils

    with replaced(utils, "set_sigterm_handler", (lambda _: None) if _handles_sigterm() else utils.set_sigterm_handler):
        yield


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """A scheduler signals every process of a job. Ray's must last until this one has saved its work and ends them."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if _handles_sigterm() else [])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _end_private_ray() -> None:
    """Ray's own shutdown leaves its workers and agents to notice it, some seconds later."""
    import psutil
    import ray

    def kill_with_descendants(**_: Any) -> None:
        family = []
        for process in [info.process for infos in node.all_processes.values() for info in infos]:
            with suppress(psutil.NoSuchProcess):
                if process.poll() is None:
                    (parent := psutil.Process(process.pid)).suspend()  # So that it starts no more.
                    family += parent.children(recursive=True)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        kill_node_processes(check_alive=False, allow_graceful=False, wait=True)
        deadline = time.monotonic() + EXIT_SECONDS
        for member in family:
            with suppress(psutil.NoSuchProcess):
                while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.01)

    if node := ray._private.worker._global_node:
        kill_node_processes = node.kill_all_processes
        with replaced(node, "kill_all_processes", kill_with_descendants):
            ray.shutdown()


def _init(**options: Any) -> None:
    import ray

    if ray.is_initialized():
        raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
    with (
        no_metadata_probes(),
        _keeping_our_sigterm_handler(),
        warnings.catch_warnings(action="ignore", category=FutureWarning),
    ):
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
