"""What a loader must find out when Lightning or Accelerate has a DataLoader around it, and so tells it nothing."""

import sys
import traceback
from typing import Any

from torch.utils.data import DataLoader

from ...common.errors import UserError


def epoch_that_lightning_resumes(loader: object) -> int | None:
    """If the call comes from a resuming Trainer, through a DataLoader. Only the stack leads from one to the other."""
    modules = [sys.modules[name] for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
    callers = [frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe())] if modules else []
    trainer: Any = next(
        (caller for caller in callers for module in modules if isinstance(caller, module.Trainer)), None
    )
    is_wrapped = any(isinstance(caller, DataLoader) and caller.dataset is loader for caller in callers)
    if not (is_wrapped and trainer and trainer.ckpt_path):
        return None
    if trainer.fit_loop.restarting:
        raise UserError(
            "Lightning saves no place for a loader inside a DataLoader, so this run would repeat samples. Give "
            "Lightning the ShardLoader itself from the start, or continue from a checkpoint of an epoch's end."
        )
    return trainer.fit_loop.epoch_progress.current.processed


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
