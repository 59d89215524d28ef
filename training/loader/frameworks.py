"""What a loader must find out from Lightning and Accelerate, where they tell it nothing."""

import os
import sys
import traceback
from typing import Any

from torch import distributed
from torch.utils.data import DataLoader

from ...common.errors import UserError


def is_before_launch() -> bool:
    """Lightning runs the script again for each further process, which learns its RANK only in `fit` or `launch`."""
    is_started = "LOCAL_RANK" in os.environ or "NODE_RANK" in os.environ
    return is_started and "RANK" not in os.environ and not distributed.is_initialized()


def follow_lightning() -> None:
    """Adds `_resume` to the Trainer that is calling, if one is. Only the stack leads to it."""
    modules = [sys.modules[name] for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
    for module in modules:
        callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
        trainer = next((caller for caller in callers if isinstance(caller, module.Trainer)), None)
        if trainer and not any(callback.on_train_start is _resume for callback in trainer.callbacks):
            trainer.callbacks.append(module.callbacks.LambdaCallback(on_train_start=_resume))


def _resume(trainer: Any, _: object) -> None:
    """Gives loaders the place that Lightning has restored, and has not passed on.

    It passes on no state if `estimated_stepping_batches` has started the loaders, and no epoch through a DataLoader.
    """
    from .shard_loader import ShardLoader

    loop = trainer.fit_loop
    loaders = loop._combined_loader.flattened if trainer.ckpt_path else []
    wrappers: list[Any] = [
        outer for outer in loaders if isinstance(outer, DataLoader) and isinstance(outer.dataset, ShardLoader)
    ]
    is_ours = wrappers or any(isinstance(loader, ShardLoader) for loader in loaders)
    if is_ours and loop.restarted_on_epoch_end and loop.epoch_loop.batch_progress.is_last_batch:
        # Under `max_steps`, Lightning would add the next epoch's first batch to this one, and skip the rest of it.
        loop.epoch_loop.restarting = False
        loop.reset_restart_stage()
        loop.epoch_progress.increment_completed()
    is_within_epoch = loop.epoch_loop.restarting
    if is_within_epoch and not all(hasattr(wrapper, "state_dict") for wrapper in wrappers):
        raise UserError(
            "Lightning saves no place for a loader inside a DataLoader, so this run would repeat samples. Give "
            "Lightning the ShardLoader itself from the start, or continue from a checkpoint of an epoch's end."
        )
    if is_ours and loop.restarting and loop._combined_loader_states_to_load:
        loop._data_fetcher.teardown()  # Workers may be reading already.
        loop._load_combined_loader_states()
        iter(loop._data_fetcher)
    # After an epoch's last batch, workers' states hold an empty pass, which Lightning would take for the next epoch.
    was_last = loop.epoch_loop.batch_progress.is_last_batch
    if between_epochs := [wrapper for wrapper in wrappers if not is_within_epoch or (was_last and wrapper.num_workers)]:
        loop._data_fetcher.teardown()
        for wrapper in between_epochs:
            wrapper.dataset.set_epoch(trainer.current_epoch)
        iter(loop._data_fetcher)


def is_accelerated(loader: object) -> bool:
    """Whether a prepared DataLoader runs around it. One that would divide its batches again is refused."""
    prepared = _running_around(loader)
    if prepared is not None and (type(prepared).__name__ != "DataLoaderShard" or prepared.dataset is not loader):
        raise UserError(
            "Accelerate would divide the batches of this DataLoader among processes, which ShardLoader has already "
            "done. Give `prepare` the ShardLoader itself, and move each batch with batch.to(accelerator.device)."
        )
    return prepared is not None


def is_read_ahead(loader: object) -> bool:
    prepared = _running_around(loader)
    return prepared is not None and not prepared.end_of_dataloader


def _running_around(loader: object) -> Any:
    if (state := sys.modules.get("accelerate.state")) is None:
        return None
    for prepared in reversed(state.GradientState().dataloader_references):
        dataset = getattr(prepared, "dataset", None)
        if loader is dataset or loader is getattr(dataset, "dataset", None):
            return prepared
    return None
