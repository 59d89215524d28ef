"""What a loader must know of a DataLoader around it that Accelerate has prepared."""

import sys
from typing import Any

from ...recipes.errors import UserError


def require_undivided(loader: object) -> None:
    """Accelerate would share out batches that are one rank's already, and fill the last step with repeats."""
    prepared = _running_around(loader)
    if prepared is not None and (type(prepared).__name__ != "DataLoaderShard" or prepared.dataset is not loader):
        raise UserError(
            "Accelerate would divide the batches of this DataLoader among processes, which ShardLoader has already "
            "done. Give `prepare` the ShardLoader itself, and move each batch with batch.to(accelerator.device)."
        )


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
