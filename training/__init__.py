"""From shards to enhanced speech: the loader, the models, the trainer and enhancement."""

from typing import TYPE_CHECKING

from ..common.exports import on_first_use

if TYPE_CHECKING:
    from .api import check, enhance, evaluate, export, sweep, train
    from .demo.run import run_demo
    from .loader.batches import Batch
    from .loader.shard_loader import ShardLoader
    from .trainer.summary import info

__all__ = ["Batch", "ShardLoader", "check", "enhance", "evaluate", "export", "info", "run_demo", "sweep", "train"]
_MODULES = {
    "Batch": "loader.batches",
    "ShardLoader": "loader.shard_loader",
    "run_demo": "demo.run",
    "info": "trainer.summary",
}
# The models import on hosts without the data libraries.
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "api") | _MODULES)
