"""Runs the training loop on Ray Train's workers, on this machine or on a cluster."""

import os
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rich.progress import Progress
from torch import distributed

from ...common.devices import DeviceRequest, check_gpu_from_ray
from ...common.errors import UserError, message_of
from ...common.limits import usable_cpus
from ...common.wording import counted
from ..interfaces import talk_from
from ..ranks import backend_for, detect_ranks, is_main
from .data_checks import checked_datasets
from .downloads import download_models
from .job import Job
from .loop import TrainingResult, run_job
from .message_queue import POLL_SECONDS, RemoteSupervisor, start_queue
from .run_folder import mark_folder
from .stops import is_lost_peer, log_failure
from .supervision import Stopped, Terminal

RESTARTS = 3  # After a worker dies, Ray starts them all again, and they continue from the last save.


def train_on_ray(
    job: Job, workers: int, request: DeviceRequest, address: str | None, progress: Progress
) -> TrainingResult:
    """Each worker is one rank. Without `address`, they run on a private Ray that listens on loopback only."""
    if request.index is not None:
        raise UserError(f"{request}: with --workers, give cpu or cuda. CUDA_VISIBLE_DEVICES picks the GPUs.")
    if detect_ranks()[1] > 1:
        raise UserError("torchrun has already started the processes. Leave out --workers, --gpus and --address.")
    gpus = 0 if address else request.gpus_here()
    if 0 < gpus < workers:
        raise UserError(f"--workers {workers} needs a GPU each, and torch sees {gpus}.")
    checked_datasets(job)
    if not address:  # A cluster's nodes each fetch their own.
        download_models(job)
    mark_folder(job.run)
    job = job.with_absolute_paths()
    cpus_each = 1 if address else max(usable_cpus() // workers, 1)
    terminal = Terminal(progress)
    from ...pipeline.executor.ray_executor import cluster_executor, local_executor  # They import Ray.
    from ...pipeline.executor.resources import Waiting

    with (
        # It holds no checkpoint, so the nodes of a cluster need not share it.
        tempfile.TemporaryDirectory(prefix=".ray-", dir=job.run if isinstance(job.run, Path) else None) as storage,
        cluster_executor(address, progress, request.kind, request.gpus)
        if address
        else local_executor(workers * cpus_each, progress, gpus=gpus) as executor,
        terminal.catching_signals(),
    ):
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        use_gpu, queue = executor.device == "cuda", start_queue()
        trainer = TorchTrainer(
            partial(_work, job, use_gpu, queue, None if address else storage),
            torch_config=_without_rendezvous(),
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=use_gpu, resources_per_worker={"CPU": cpus_each, "GPU": int(use_gpu)}
            ),
            run_config=RunConfig(name="run", storage_path=storage, failure_config=FailureConfig(RESTARTS)),
        )
        terminal.say(f"Starting {counted(workers, 'worker')} on {'GPUs' if use_gpu else 'CPUs'}.")
        waiting = Waiting(progress, "GPU" if use_gpu else "CPU", workers)
        try:
            with _fitting(trainer) as fitting:
                outcome = _supervise(fitting, queue, terminal, waiting.go_on)
        except TrainingFailedError as error:
            log_failure(job.run, failure := _explain_failure(error))
            raise failure from error
    if isinstance(outcome, TrainingResult):
        return outcome
    raise Stopped(terminal.stop_signal()) if outcome is None else outcome


@contextmanager
def _fitting(trainer: Any) -> Iterator[Future[Any]]:
    """In a thread, or Ray Train would take Ctrl-C for itself and end the workers before they have saved.

    The thread must not outlast Ray, whose core would then end this process with the status 1.
    """
    import ray
    from ray._private import state, worker

    with ThreadPoolExecutor(1) as pool:
        try:
            yield (fitting := pool.submit(trainer.fit))
        finally:
            while not wait([fitting], POLL_SECONDS).done:
                for name, actor in state.actors(job_id=worker.global_worker.current_job_id).items():
                    if actor["ActorClassName"] == "TrainController" and actor["State"] != "DEAD":
                        worker.global_worker.core_worker.kill_actor(ray.ActorID.from_hex(name), True)


def _supervise(
    fitting: Future[Any], queue: Any, terminal: Terminal, wait_on: Callable[[], None]
) -> TrainingResult | UserError | None:
    """Passes messages until the run ends. None means that it was stopped."""
    import ray

    outcome, has_started = None, False
    while True:
        is_done = bool(wait([fitting], POLL_SECONDS).done)
        for _, kind, values in ray.get(queue.collect.remote(terminal.stop_signal())):
            has_started = True
            if kind == "refuse":  # The other ranks would wait for this one.
                raise values[0]
            if kind == "end":
                (outcome,) = values
            elif kind != "start":
                getattr(terminal, kind)(*values)
        if is_done:
            fitting.result()
            return outcome
        if not has_started:
            if terminal.stop_signal():
                return None  # There is nothing to save, and the cluster may never have room.
            wait_on()


def _explain_failure(error: Exception) -> UserError:
    """By the worker that failed first. Ray Train's own text has every rank's traceback."""
    from ...pipeline.executor.ray_errors import explain

    failures = [*getattr(error, "worker_failures", {}).values()] or [getattr(error, "controller_failure", error)]
    first = min(failures, key=is_lost_peer)
    message = message_of(explain(getattr(first, "health_check_failure", first)))
    (failure := UserError(f"Ray gave up on the run. {message}")).__cause__ = error
    return failure


def _without_rendezvous() -> Any:
    """Ray Train's own listens on every interface even on one machine, and lets Gloo take the wrong one."""
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig

    class SharedDevices(Backend):
        share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs.

    class WithoutRendezvous(TorchConfig):
        backend_cls = SharedDevices

    return WithoutRendezvous()


def _work(job: Job, use_gpu: bool, queue: Any, rendezvous: str | None) -> None:
    import ray.train
    from ray.train.torch import get_device

    supervisor = RemoteSupervisor(queue)
    try:
        if use_gpu:
            check_gpu_from_ray()
    except UserError as error:
        return supervisor.post("refuse", error)
    supervisor.post("start")
    device, context = get_device(), ray.train.get_context()
    rank, world_size = context.get_world_rank(), context.get_world_size()
    store = _store_in_a_file(rendezvous, world_size) if rendezvous else _store_on_rank_0(rank, world_size)
    distributed.init_process_group(backend_for(device), store=store, rank=rank, world_size=world_size)
    outcome: TrainingResult | UserError | None = None
    try:
        with suppress(Stopped):
            outcome = run_job(job, device, supervisor)
    except UserError as error:  # Raised, it would count as a worker's failure and be tried again.
        outcome = error
    if is_main():
        supervisor.post("end", outcome)
    distributed.destroy_process_group()


def _store_in_a_file(folder: str, world_size: int) -> distributed.Store:
    from ray.train.collective import broadcast_from_rank_zero

    os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1)))  # Loopback
    name = broadcast_from_rank_zero(uuid.uuid4().hex)  # Restarted workers must not find the last ones' file.
    return distributed.FileStore(os.path.join(folder, name), world_size)


def _store_on_rank_0(rank: int, world_size: int) -> distributed.Store:
    import ray
    from ray.train.collective import broadcast_from_rank_zero

    talk_from(address := ray.util.get_node_ip_address())
    served = distributed.TCPStore(address, 0, world_size, is_master=True, wait_for_workers=False) if rank == 0 else None
    host, port = broadcast_from_rank_zero((address, served.port) if served else None)
    return served or distributed.TCPStore(host, port, world_size)
