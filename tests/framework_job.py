"""Runs the manual's Lightning example, and records its batches. As a script, it is a job of two processes."""

import json
import multiprocessing
import os
import pickle
import re
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import lightning
import torch

from noisemill.common.errors import UserError
from noisemill.training import ShardLoader

MANUAL = Path(__file__).parents[1] / "docs/loading.md"
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Crash(Exception):
    pass


class Recorder(lightning.Callback):
    """Each batch, as its keys and the starts of their crops."""

    def __init__(self, crash_at=None):
        self.crash_at, self.trained, self.validated = crash_at, [], []

    def on_train_batch_start(self, trainer, module, batch, number):
        if trainer.global_step == self.crash_at:
            raise Crash
        self.trained.append(described(batch))

    def on_validation_batch_start(self, trainer, module, batch, number):
        self.validated.append(batch.keys)


def described(batch):
    return [[sample["key"], sample.get("crop", {}).get("start")] for sample in batch.metadata]


def example(heading):
    return re.search(rf"### {heading}\n.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


def run_example(crash_at=None, **changes):
    recorder, trainer = Recorder(crash_at), lightning.Trainer

    def recording_trainer(callbacks, **options):
        return trainer(callbacks=[*callbacks, recorder], **options | QUIET | changes)

    with patch("lightning.Trainer", recording_trainer), suppress(Crash):
        exec(example("Lightning"), {})
    return recorder


def accelerated():
    """An epoch with a stop in it, and the refusal of a DataLoader."""
    from accelerate import Accelerator

    batches = []
    for stop in (2, None):
        accelerator = Accelerator(cpu=True)
        loader = accelerator.prepare(ShardLoader("data/v1", "train", 8, crop_seconds=1))
        accelerator.register_for_checkpointing(loader)
        if batches:
            accelerator.load_state("state")
        for batch in loader:
            batches.append(described(batch.to(accelerator.device)))
            if len(batches) == stop:
                accelerator.save_state("state")
                accelerator.wait_for_everyone()
                break
    try:
        next(iter(accelerator.prepare(torch.utils.data.DataLoader(loader, batch_size=None))))
    except UserError as error:
        return batches, str(error)
    return batches, ""


def as_a_spawned_worker():
    """It has a pickled loader, no process group and, under Lightning, no RANK."""
    loader = pickle.loads(pickle.dumps(ShardLoader("data/v1", "train", 8, crop_seconds=1)))
    torch.distributed.destroy_process_group()
    del os.environ["RANK"]
    return list(map(described, torch.utils.data.DataLoader(loader, batch_size=None, num_workers=1)))


def one_rank(rank):
    # The group is joined through a file, so nothing listens on a network.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
    torch.distributed.init_process_group("gloo", Path("group").absolute().as_uri(), rank=rank, world_size=2)
    runs = [run_example(crash_at, devices=2, strategy="ddp").trained for crash_at in (4, None)]
    Path(f"{rank}.json").write_text(json.dumps([runs, *accelerated(), as_a_spawned_worker()]))


if __name__ == "__main__":
    import accelerate  # noqa: F401 (once for both ranks)

    ranks = [multiprocessing.get_context("fork").Process(target=one_rank, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(300)
        process.kill()
    sys.exit(any(process.exitcode != 0 for process in ranks))
