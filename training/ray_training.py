"""Runs the training loop on Ray Train's workers, on this machine or on a cluster."""

import os
import socket
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from rich.progress import Progress
from torch import distributed

from ..pipeline.devices import choose_device
from ..pipeline.embedded_ray import connected_ray, embedded_ray
from ..recipes.errors import UserError
from .job import Job
from .mailbox import POLL_SECONDS, RemoteSupervisor, start_mailbox
from .ranks import backend_for, detect_ranks, is_main
from .run_folder import mark_folder
from .supervision import Stopped, Terminal
from .trainer import TrainingResult, run_job

RESTARTS = 3  # After a worker dies, Ray starts them all again, and they continue from the last save.


def train_on_ray(job: Job, workers: int, device: str | None, address: str | None, progress: Progress) -> TrainingResult:
    """Each worker is one rank. Without `address`, they run on a private Ray that listens on loopback only."""
    if device not in (None, "cpu", "cuda"):
        raise UserError(f"--device {device}: with --workers, give cpu or cuda. CUDA_VISIBLE_DEVICES picks the GPUs.")
    if detect_ranks()[1] > 1:
        raise UserError("torchrun has already started the processes. Leave out --workers and --address.")
    if not address and (device := choose_device(device).type) == "cuda" and workers > torch.cuda.device_count():
        raise UserError(f"--workers {workers} needs a GPU each, and torch sees {torch.cuda.device_count()}.")
    job.open_dataset()
    mark_folder(job.run)
    job = job.with_absolute_paths()
    cpus_each = 1 if address else max((os.cpu_count() or 1) // workers, 1)
    terminal = Terminal(progress)
    with (
        tempfile.TemporaryDirectory(prefix=".ray-", dir=job.run) as storage,
        connected_ray(address) if address else embedded_ray(workers * cpus_each),
        terminal.catching_signals(),  # After Ray has set its own handlers.
    ):
        import ray
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchConfig, TorchTrainer

        use_gpu = device == "cuda" if device else "GPU" in ray.cluster_resources()
        mailbox, backend = start_mailbox(), backend_for(torch.device("cuda" if use_gpu else "cpu"))
        trainer = TorchTrainer(
            partial(_work, job, mailbox, None if address else storage),
            torch_config=TorchConfig(backend) if address else _without_rendezvous(),
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=use_gpu, resources_per_worker={"CPU": cpus_each, "GPU": int(use_gpu)}
            ),
            run_config=RunConfig(name="run", storage_path=storage, failure_config=FailureConfig(RESTARTS)),
        )
        terminal.say(f"Starting {workers} worker(s) on {'GPUs' if use_gpu else 'CPUs'}.")
        outcome = _supervise(trainer, mailbox, terminal)
    if isinstance(outcome, TrainingResult):
        return outcome
    raise Stopped(terminal.stop_signal()) if outcome is None else outcome


def _supervise(trainer: Any, mailbox: Any, terminal: Terminal) -> TrainingResult | UserError | None:
    """Passes messages until the run ends. None means that it was stopped."""
    import ray

    # In a thread, or Ray Train would take Ctrl-C for itself and end the workers before they have saved.
    pool, outcome, has_started = ThreadPoolExecutor(1), None, False
    fitting = pool.submit(trainer.fit)
    pool.shutdown(wait=False)
    while True:
        is_done = bool(wait([fitting], POLL_SECONDS).done)
        for _, kind, values in ray.get(mailbox.collect.remote(terminal.stop_signal())):
            has_started = True
            if kind == "end":
                (outcome,) = values
            else:
                getattr(terminal, kind)(*values)
        if is_done:
            fitting.result()
            return outcome
        if terminal.stop_signal() and not has_started:
            return None  # There is nothing to save, and the cluster may never have room.


def _without_rendezvous() -> Any:
    """Ray Train's own listens on every interface, so workers on one machine meet through a file instead."""
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig

    class SharedDevices(Backend):
        share_cuda_visible_devices = True  # NCCL needs to see the other workers' GPUs.

    class Config(TorchConfig):
        backend_cls = SharedDevices

    return Config()


def _work(job: Job, mailbox: Any, rendezvous: str | None) -> None:
    from ray.train.torch import get_device

    device = get_device()
    if rendezvous:
        _join_through_a_file(rendezvous, device)
    supervisor = RemoteSupervisor(mailbox)
    outcome: TrainingResult | UserError | None = None
    try:
        with suppress(Stopped):
            outcome = run_job(job, device, supervisor)
    except UserError as error:  # Raised, it would count as a worker's failure and be tried again.
        outcome = error
    if is_main():
        supervisor.post("end", outcome)
    if rendezvous:
        distributed.destroy_process_group()


def _join_through_a_file(folder: str, device: torch.device) -> None:
    import ray.train
    from ray.train.collective import broadcast_from_rank_zero

    os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1)))  # Loopback
    rank, world_size = ray.train.get_context().get_world_rank(), ray.train.get_context().get_world_size()
    name = broadcast_from_rank_zero(uuid.uuid4().hex)  # Restarted workers must not find the last ones' file.
    store = distributed.FileStore(os.path.join(folder, name), world_size)
    distributed.init_process_group(backend_for(device), store=store, rank=rank, world_size=world_size)
